// Output as text: whole characters, and a bounded excerpt.

import { isAscii } from "node:buffer";

const NOTHING = Buffer.alloc(0);

/** @param {number} byte */
const isContinuation = (byte) => (byte & 0xc0) === 0x80;

/**
 * The length of the bytes without a last character that is not complete.
 * @param {Buffer} bytes
 */
function wholeLength(bytes) {
  for (let back = 1; back <= Math.min(3, bytes.length); back++) {
    const byte = bytes[bytes.length - back];
    if (isContinuation(byte)) continue;
    // A first byte has as many leading ones as its character has bytes.
    const needed = Math.clz32(~byte << 24);
    return needed > back && needed <= 4 ? bytes.length - back : bytes.length;
  }
  return bytes.length;
}

/** @param {Buffer} bytes */
export function decode(bytes) {
  // Most output is ASCII, which Node copies several times faster than it decodes UTF-8.
  return bytes.toString(isAscii(bytes) ? "latin1" : "utf8");
}

/** Cuts a stream of bytes only between characters. */
export class Splitter {
  /** The start of a character whose end has not come yet. */
  rest = NOTHING;

  /** @param {Buffer} more */
  take(more) {
    const bytes = this.rest.length > 0 ? Buffer.concat([this.rest, more]) : more;
    const length = wholeLength(bytes);
    this.rest = length < bytes.length ? Buffer.from(bytes.subarray(length)) : NOTHING;
    return bytes.subarray(0, length);
  }
}

/** The start and the end of a stream, in one buffer that grows up to a limit. Its second half then becomes a ring. */
export class Excerpt {
  #limit;
  #half;
  #bytes = NOTHING;
  #total = 0;

  /** @param {number} limit */
  constructor(limit) {
    this.#limit = limit;
    this.#half = Math.floor(limit / 2);
  }

  get truncated() {
    return this.#total > this.#limit;
  }

  /** Where the next byte goes. */
  get #position() {
    if (this.#total < this.#limit) return this.#total;
    return this.#half + ((this.#total - this.#half) % (this.#limit - this.#half));
  }

  /** @param {Buffer} more */
  add(more) {
    const needed = Math.min(this.#total + more.length, this.#limit);
    if (needed > this.#bytes.length) {
      const larger = Buffer.allocUnsafe(Math.min(needed * 2, this.#limit));
      this.#bytes.copy(larger);
      this.#bytes = larger;
    }
    for (let done = 0; done < more.length; ) {
      const count = this.#limit === 0 ? more.length : more.copy(this.#bytes, this.#position, done);
      done += count;
      this.#total += count;
    }
  }

  text() {
    if (!this.truncated) return decode(this.#bytes.subarray(0, this.#total));
    if (this.#limit === 0) return "";
    const start = this.#bytes.subarray(0, this.#half);
    const end = Buffer.concat([this.#bytes.subarray(this.#position), this.#bytes.subarray(this.#half, this.#position)]);
    // The notice counts towards the limit, so a very small limit has none.
    let notice = `\n[... cut, of ${this.#total} bytes in all ...]\n`;
    if (this.#limit < 4 * notice.length) notice = "";
    // A character that the cut has gone through is left out.
    let skipped = notice.length;
    while (skipped < notice.length + 3 && isContinuation(end[skipped])) skipped++;
    return decode(start.subarray(0, wholeLength(start))) + notice + decode(end.subarray(skipped));
  }
}
