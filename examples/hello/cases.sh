#!/bin/sh
set -eu

expect() {
  counted=$(printf '%b' "$1" | ./words)
  printf "'%s': counted %s, expected %s\n" "$1" "$counted" "$2"
  [ "$counted" = "$2" ]
}

expect '' 0
expect 'hello, world' 2
expect '  one\ttwo\nthree  ' 3
