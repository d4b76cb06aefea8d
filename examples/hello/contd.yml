# Builds a C program with this machine's own compiler, tests it and packs it. It needs no network.
stages: [build, test, package]

defaults:
  image: host
  network: none

jobs:
  compile:
    stage: build
    script: cc -O2 -o words words.c
    artifacts: [words]

  warnings:
    stage: test
    needs: []
    script: cc -Wall -Wextra -Werror -fsyntax-only words.c

  cases:
    stage: test
    script: ./cases.sh

  archive:
    stage: package
    script: tar -czvf /output/words.tar.gz words
    artifacts:
      - {path: /output/words.tar.gz, visibility: exported}
