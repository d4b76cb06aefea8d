# contd builds and tests itself. The end-to-end tests start sandboxes, which a job cannot do.
defaults:
  image: host

jobs:
  format:
    network: none
    script: cargo fmt --check

  core:
    script: cargo test --locked -p contd-core
    cache: [target, ~/.cargo]

  test:
    script:
      - cargo build --locked
      - cargo test --locked --lib --bins
      - target/debug/contd validate
    cache: [target, ~/.cargo]
