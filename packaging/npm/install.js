// Puts this platform's executable in the launcher's place. It runs as `preinstall`, because on Windows npm
// then reads that file to make its `tenure.cmd`, and would have a shell run anything that starts with `#!`.
const fs = require("node:fs");
const path = require("node:path");

/**
 * The old file may be a hard link into pnpm's store, so it is replaced and never written to.
 * @param {string} executable
 * @param {string} name
 */
function install(executable, name) {
  const target = path.join(__dirname, "bin", name);
  fs.copyFileSync(executable, `${target}.new`, fs.constants.COPYFILE_FICLONE);
  fs.renameSync(`${target}.new`, target);
}

function main() {
  // pnpm 10 has a shell wait for a native program, which then gets no signal. It execs a script.
  if (process.platform !== "win32" && process.env.npm_config_user_agent?.startsWith("pnpm/")) {
    return;
  }
  const platform = `tenure-${process.platform}-${process.arch}`;
  const name = process.platform === "win32" ? "tenure.exe" : "tenure";
  let executable;
  try {
    executable = require.resolve(`${platform}/bin/${name}`);
  } catch {
    // The rest of a project should still install. The launcher says what is missing when it is run.
    console.warn(`tenure: the package ${platform} is not installed, so the command will not work`);
    return;
  }
  install(executable, "tenure");
  if (name !== "tenure") {
    // cmd and PowerShell add the extension to the path in npm's scripts.
    install(executable, name);
  }
}

main();
