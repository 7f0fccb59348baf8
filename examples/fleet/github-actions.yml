# Browser tests against a server of the job's own. Nothing outlives the job, on a shared runner too.
# It expects Tenure's npm package among the project's devDependencies.
name: test

on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-24.04
    env:
      TENURE_SESSION: job-${{ github.run_id }}-${{ github.run_attempt }}-${{ strategy.job-index }}
    steps:
      - uses: actions/checkout@v5
      - run: npm ci && echo "$PWD/node_modules/.bin" >> "$GITHUB_PATH"
      - run: tenure serve web --ttl 30m -- npm start
      # With exec, the signals of a cancelled job reach Tenure and not only the step's shell.
      - run: BASE_URL=$(tenure url web) exec tenure run --name tests --timeout 20m --fail-on-leak -- npm test
      - if: failure()
        run: tenure logs web --tail 200
      - if: always()
        run: tenure report
      - if: always()
        run: tenure session end
