export default {
  reporter: "line",
  maxFailures: 1,
  timeout: 120_000,
  expect: { timeout: 120_000 },
  use: {
    baseURL: "http://localhost:3000",
    launchOptions: { executablePath: "/usr/bin/chromium", args: ["--disable-gpu", "--disable-quic"] },
  },
};
