# One script on two images, which are pulled on the first run.
.check: &check
  script:
    - head -n 2 /etc/os-release
    - id

jobs:
  alpine: {<<: *check, image: "alpine:3"}
  debian: {<<: *check, image: "debian:stable-slim", user: nobody}
