// Says which worktrees the API and its database run in.
import { execFile } from "node:child_process";
import http from "node:http";
import path from "node:path";

const query = ["-Atc", "SHOW data_directory", "postgres://localhost:5432/postgres"];
http
  .createServer((_, reply) =>
    execFile("psql", query, (error, folder) => {
      reply.statusCode = error ? 503 : 200;
      reply.end(`api ${path.basename(process.cwd())}, database ${path.basename(path.dirname(folder))}`);
    }),
  )
  .listen(8000, "localhost");
