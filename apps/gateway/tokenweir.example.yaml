# yaml-language-server: $schema=./dist/config.schema.json
#
# Run it with: tokenweir-gateway serve --config tokenweir.yaml
# Every section is optional. Keys, teams and their own budgets are set through the admin API, and not here.

# Provider accounts, in order of preference. Without this section, the vendors' usual variables give them.
targets:
  - name: openai
    baseURL: https://api.openai.com/v1
    apiKey: ${OPENAI_API_KEY}
    models: [gpt-*, text-embedding-*]
    # The provider's quota. Calls wait for it, and are not sent only to be refused.
    limits:
      - by: model
        requests: 5000
        tokens: 2_000_000

  - name: anthropic
    baseURL: https://api.anthropic.com
    apiKey: ${ANTHROPIC_API_KEY}
    models: claude-*
    # This account pays 90% of the list's prices.
    discount: 0.1

  # A server of your own, which speaks OpenAI's API and needs no key.
  - name: local
    baseURL: http://localhost:8000/v1
    apiKey: false
    format: openai
    models: house-model

# A client may ask for a route as its model. Its models are tried in order.
routes:
  cheap: [house-model, gpt-4.1-mini]

# These apply on top of the limits of each key and team.
limits:
  # One budget for everyone together.
  - name: company
    by: all
    usd: 5000
    per: month
    alertAt: [0.8, 1]

  # Each team may spend this much a day on the dearest models.
  - name: opus
    by: team
    when:
      model: claude-opus-*
    usd: 100
    per: day
    timeZone: Europe/Berlin

# US dollars for a million tokens, in place of the price list's.
prices:
  house-model: { input: 0.1, output: 0.4 }

# Where to say that a budget is running out. Alerts always go to the log too.
alerts:
  - slack: ${SLACK_WEBHOOK_URL}
  - pagerDuty:
      routingKey: ${PAGERDUTY_ROUTING_KEY}
  - webhook:
      url: https://billing.example.com/alerts
      secret: ${ALERT_WEBHOOK_SECRET}

# The ledger's rows are deleted at this age. By default they stay.
retention: 400d

# How long a call may wait for a limit before it is refused.
maxWait: 20s

# What else is forwarded to providers.
proxy:
  headers: [x-title]
