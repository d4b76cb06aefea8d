#!/usr/bin/env bash
# Stores some of everything, plain and in an account, and packs it with the API's answers about it.
# Run it once for each new store format, as root, and never replace an archive that was released.
#   make-stored-fixture.sh CONTD ARCHIVE
set -euo pipefail
contd=$(realpath "$1") archive=$(realpath -m "$2")
work=/tmp/contd-stored
mkdir "$work"
export CONTD_HOME=$work/home
trap '"$contd" daemon stop; rm -rf "$work"' EXIT
cd "$work" && mkdir project answers
# With none of this machine's own toolchains in the records.
contd() { env -i PATH=/usr/bin:/bin HOME=/nowhere CONTD_HOME="$CONTD_HOME" TOKEN=a-stored-secret "$contd" -C project "$@"; }

cat >project/contd.yml <<'END'
defaults: {image: host, network: none}
jobs:
  build:
    secrets: [TOKEN]
    script: echo "out $TOKEN"; echo err >&2; mkdir out; echo small >out/small; yes | head -c 200000 >out/large || true; ln -s small out/link
    artifacts: [out]
  test:
    needs: [build]
    matrix: {N: [1, 2]}
    retry: 1
    script: echo '<testsuite><testcase name="a"><failure message="b"/></testcase></testsuite>' >junit.xml; test $N = 1
    junit: junit.xml
  review: {type: ai, needs: [test], prompt: Look.}
END
echo 'echo 1' >project/main.sh
contd run --quiet || test $? = 1
contd check main.sh

run="runs/1?workspace=$work/project"
cat >asked <<END
workspaces
runs?workspace=$work/project
$run
${run/\?//graph?}
${run/\?//events?}
${run/\?//output?}&job=build
${run/\?//lines?}&job=build&stream=stderr
${run/\?//artifacts?}&job=build&path=out/small
${run/\?//artifacts?}&job=build&path=out/large
runs/1?workspace=workbench
runs/1/submission?workspace=workbench
END
number=0
while read -r path; do
  curl -fsS --unix-socket home/state/daemon.sock "http://contd/v1/$path" -o "answers/$((++number))"
done <asked

keep() { contd daemon stop && mkdir "$1" && cp -r "home/state/$2" home/state/engines.db* "$1"; }
keep plain store
printf 'a password\nthe long vault phrase\n' | contd account create stored >/dev/null
keep account accounts
tar -czf "$archive" --owner 0 --group 0 asked answers plain account
