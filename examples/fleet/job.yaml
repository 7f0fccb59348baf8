# Tenure is PID 1, its record is the termination message, and a sidecar sends the spans.
# Needs Kubernetes 1.29 or later, and an image built from the Dockerfile beside this file.
#
#   kubectl get pod -l job-name=tests -o jsonpath='{..containerStatuses[0].state.terminated.message}'
apiVersion: batch/v1
kind: Job
metadata:
  name: tests
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      # Time for the job's own grace period, and then for the last export.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
      containers:
        - name: job
          image: example.com/tests:latest
          command: [tenure, session, run, --name, tests, --timeout, 30m, --grace, 20s, --attempts, "2",
                    --record, /dev/termination-log, --]
          args: [make, test]
          env:
            - {name: TENURE_HOME, value: /state/tenure}
          volumeMounts:
            - {name: state, mountPath: /state}
      initContainers:
        # It gets TERM once the job has ended, sends what is left, and exits.
        - name: spans
          image: example.com/tests:latest
          restartPolicy: Always
          command: [tenure, export, --follow]
          env:
            - {name: TENURE_HOME, value: /state/tenure}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://otel-collector.observability:4318"}
            - {name: OTEL_SERVICE_NAME, value: tests}
          volumeMounts:
            - {name: state, mountPath: /state}
      volumes:
        # Spans that are unsent when the pod is deleted go with it. A persistent volume keeps them.
        - {name: state, emptyDir: {}}
