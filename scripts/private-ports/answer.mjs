// Answers TCP and UDP on port 7000 of each address with a word, until its input ends.
//     node answer.mjs WORD ADDRESS...
import dgram from "node:dgram";
import { once } from "node:events";
import net from "node:net";

const [word, ...addresses] = process.argv.slice(2);
for (const address of addresses) {
  const tcp = net.createServer((peer) => peer.on("error", () => {}).once("data", () => peer.end(`${word}\n`)));
  await once(tcp.listen(7000, address), "listening");
  const udp = dgram.createSocket(net.isIPv6(address) ? "udp6" : "udp4");
  udp.on("message", (_, peer) => udp.send(`${word}\n`, peer.port, peer.address));
  await once(udp.bind(7000, address), "listening");
}
console.log("ready");
process.stdin.on("end", () => process.exit()).resume();
