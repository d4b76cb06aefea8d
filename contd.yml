# contd builds and tests itself. The end-to-end tests start sandboxes, which a job cannot do.
defaults:
  image: host

jobs:
  format:
    network: none
    script: cargo fmt --check

  test:
    script:
      - cargo build --locked
      - cargo test --locked --lib --bins
      - target/debug/contd validate
