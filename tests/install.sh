#!/usr/bin/env bash
# Installs both distributions of the last commit outside the checkout, from their wheels and from the git URL.
# fewfix runs the demo, and fewfix-client sends a scan to that installation and reads its fix.
# As for any user, the dependencies are the newest that pyproject.toml allows.
set -euo pipefail
checkout=$(git rev-parse --show-toplevel)
commit=$(git rev-parse HEAD)
scratch=$(mktemp -d)
server_pid=
stop_server() {
  [[ -z $server_pid ]] || { kill "$server_pid" && wait "$server_pid"; } || true
  server_pid=
}
trap 'stop_server; rm -rf "$scratch"' EXIT
cd "$scratch"

max_client_megabytes=100
git clone --quiet "$checkout" source
for project in source source/client; do
  "$UV" build --quiet --out-dir dist "$project" # the wheel is built from the source distribution
done

mkdir tools
cat >tools/iw <<'END'
#!/bin/sh
[ "$*" = dev ] && exec printf 'phy#0\n\tInterface wlan0\n\t\ttype managed\n'
printf 'BSS 02:00:00:00:00:0%s(on wlan0)\n\tsignal: %s dBm\n\tlast seen: 10 ms ago\n' 1 "$LEVEL" 2 -60
END
chmod +x tools/iw

install_requirement() {
  echo "== $2"
  "$UV" venv --quiet --clear "$1"
  "$UV" pip install --quiet --python "$1/bin/python" "${@:2}"
}

check_client() {
  local megabytes
  megabytes=$(du -sm client | cut -f1)
  echo "fewfix-client takes $megabytes MB"
  ((megabytes < max_client_megabytes))

  : >server.log
  server/bin/fewfix up --data "$(mktemp -d "$scratch/data.XXXX")" --port 0 --kafka-port 0 >server.log &
  server_pid=$!
  until grep --quiet "FEWFIX_BROKERS=" server.log; do
    kill -0 "$server_pid"
    sleep 0.5
  done
  (
    export "$(grep -o 'FEWFIX_BROKERS=[^ ]*' server.log)" PATH="$scratch/tools:$PATH"
    LEVEL=-40 client/bin/fewfix scan --tool iw --label desk --count 1
    LEVEL=-80 client/bin/fewfix scan --tool iw --label door --count 1
    LEVEL=-41 client/bin/fewfix scan --tool iw --device laptop --count 1
    client/bin/fewfix watch --from-start --count 1 | tee fix.json
  )
  grep --quiet '"device":"laptop".*"label":"desk"' fix.json
  stop_server
}

check_distributions() {
  install_requirement server "$1"
  NUMBA_CACHE_DIR=$scratch/new-kernels server/bin/fewfix demo | tee demo.log
  grep --quiet "Mean error against the truth" demo.log
  [[ ! -e new-kernels ]] # the installation has every kernel that the demo needs
  install_requirement client "$2" --compile-bytecode # the larger size, as with pip
  check_client
}

git_url=git+file://$scratch/source@$commit
check_distributions dist/fewfix-*.whl dist/fewfix_client-*.whl
check_distributions "fewfix @ $git_url" "fewfix-client @ $git_url#subdirectory=client"
