# Run it with a secret, and see that no spelling of it reaches the log:
#   API_TOKEN=correct-horse-battery contd -C examples/secrets run
jobs:
  careless:
    image: host
    network: none
    secrets: [API_TOKEN]
    script:
      - echo "as it is, $API_TOKEN"
      - echo "in base64, $(echo "$API_TOKEN" | base64)"
      - echo "one that contd was never told, postgres://app:hunter2@db/app"
