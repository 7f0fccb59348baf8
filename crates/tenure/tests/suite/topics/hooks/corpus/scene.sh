# shellcheck shell=sh
# The processes that the corpus is judged against. `person` starts the person's and then the client, in whose shell
# `agent` starts the agent's. Each is a shell under the name of the real program, with a fixture as its child.
# The file `pids` gets a line for each `<name>` of the corpus.

# start NAME PORT COMMAND…: leaves COMMAND in the background, and waits until it is up. Port 0 is none.
start() {
    name=$1 port=$2
    shift 2
    mkfifo "$TOP/$name.up"
    (
        LISTEN=$port setsid "$@" >"$TOP/$name.up" 2>/dev/null &
        echo "${name}_parent $!" >>"$TOP/pids"
    )
    {
        read -r _ pid
        [ "$port" = 0 ] || read -r _
    } <"$TOP/$name.up"
    echo "$name $pid" >>"$TOP/pids"
}

last() {
    sed -n "s/^$1 //p" "$TOP/pids"
}

person() {
    ip link set lo up
    # Without TMUX_TMPDIR, the scene would use the tmux server of whoever runs the tests.
    export TOP="$PWD" PATH="$PWD/bin:$PATH" USER=root TMUX_TMPDIR="$PWD"
    mkdir -p bin shop/tmp/pids shop/node_modules/.bin project/node_modules/.bin project/.git
    for program in node python3 chrome; do ln -s "$(command -v sh)" "bin/$program"; done
    # shellcheck disable=SC2016
    echo 'if [ "${LISTEN:-0}" = 0 ]; then fixture idle; else fixture listener port=$LISTEN; fi; :' >program
    for script in node_modules/.bin/vite node_modules/.bin/next manage.py train.py http.server server.js job.js; do
        cp program "shop/$script"
        cp program "project/$script"
    done
    cd shop || exit
    start vite 5173 node "$PWD/node_modules/.bin/vite"
    start next 3000 node "$PWD/node_modules/.bin/next" dev
    start django 8000 python3 manage.py runserver
    last django >tmp/pids/server.pid
    last django >"$HOME/app.pid"
    # The leader of this one's group and session exits at once.
    start leaderless 0 sh -c 'fixture idle &'
    last leaderless_parent >tmp/group.pid
    # This one holds its socket under the program's own name.
    ln -s "$(command -v fixture)" "$TOP/python3"
    start notebook 7311 bash -c "exec -a fixture '$TOP/python3' listener port=7311"
    start train 0 python3 train.py
    # The group's leader stands for this one.
    sed -i "s/^train .*/train $(last train_parent)/" "$TOP/pids"
    start chrome 0 chrome ../program
    start pm2 0 bash -c "exec -a 'PM2 v6.0.8: God Daemon ($HOME/.pm2)' sh ../program"
    start blog 0 env pm_id=0 name=blog PM2_HOME="$HOME/.pm2" node job.js
    tmux -f /dev/null new -d -s main fixture idle
    tenure serve api --session b --port 4000 -- env LISTEN=4000 node server.js >/dev/null
    echo "other $(fixture ask 127.0.0.1:4000)" >>"$TOP/pids"
    cd ../project || exit
    echo API_PORT=8000 >.env
    cp ../claude ../scene.sh .
    # A process group whose leader is outside the PID namespace would have no number here.
    setsid "$@"
}

agent() {
    echo "client $$" >>"$TOP/pids"
    start own 5174 node "$PWD/node_modules/.bin/vite" --port 5174
    last own >server.pid
    start http 8080 python3 -m http.server 8080
    start worker 0 env pm_id=1 name=worker PM2_HOME="$HOME/.pm2" node job.js
    # It has no variables, like a server that writes its title over them.
    (
        env -i setsid "$(command -v sleep)" "$FOREVER" >/dev/null &
        echo "bare $!" >>"$TOP/pids"
    )
    fixture idle >/dev/null &
    echo "background $!" >>"$TOP/pids"
    tmux -f /dev/null -L agent new -d fixture idle
    tmux new -d -s dev fixture idle
    tenure serve web --port 4100 -- fixture listener >/dev/null
    echo "served $(fixture ask 127.0.0.1:4100)" >>"$TOP/pids"
}
