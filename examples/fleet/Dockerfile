# Tenure as PID 1: it reaps orphans, passes signals on, and gives every process its grace period
# before the container ends. Put the static `tenure` beside this file.
FROM debian:stable-slim
COPY tenure /usr/local/bin/tenure
ENV TENURE_HOME=/tmp/tenure
# The grace period is under the 10 s that `docker stop` allows.
ENTRYPOINT ["tenure", "session", "run", "--grace", "8s", "--"]
CMD ["sh", "-c", "echo put your command here"]
