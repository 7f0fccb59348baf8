# shellcheck shell=bash
# Fetches portless, and the Node 24 that it needs, if npm can. Two variables tell the benchmarks where they are.
peer=${XDG_CACHE_HOME:-$HOME/.cache}/tenure/portless
node=node-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
if [[ -x $peer/node_modules/$node/bin/node ]] ||
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$peer" portless@0.15.6 "$node@24"; then
    export TENURE_BENCH_NODE=$peer/node_modules/$node/bin/node
    export TENURE_BENCH_PORTLESS=$peer/node_modules/portless/dist/cli.js
fi
