#!/bin/sh
# Starts the plugin's MCP server. Its argument is the option `run_commands`. A client runs MCP servers outside its
# sandbox, so anything but `true`, such as an option that was not filled in, gives only the tools that read.
if [ "${1-}" = true ]; then
    exec tenure mcp
fi
# An earlier Tenure would ignore the variable and offer every tool. It is known by its lack of this flag.
if ! tenure mcp --sandbox --help >/dev/null 2>&1; then
    echo "this plugin needs a current tenure on PATH" >&2
    exit 1
fi
TENURE_MCP_READ_ONLY=1 exec tenure mcp
