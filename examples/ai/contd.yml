# A build that fails, and a model that says why. It needs a provider on loopback: see docs/ai.md.
jobs:
  build:
    image: host
    network: none
    script: echo 'int main(void) { return total; }' | cc -x c -

  triage:
    type: ai
    needs: [build]
    prompt: Read /logs/default/build/stderr.log. Then write the error it reports to /output/cause.md.
    artifacts:
      - {path: /output/cause.md, visibility: exported}
    limits: {max_turns: 3, max_duration: 5m}
