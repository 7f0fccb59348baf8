import path from "node:path";

export default {
  define: { "import.meta.env.BUILD": JSON.stringify(path.basename(process.cwd())) },
  server: { port: 3000, strictPort: true, proxy: { "/api": "http://localhost:8000" } },
};
