# ferryd on every GPU node. Build the image from Containerfile, and put its name below.
apiVersion: v1
kind: Namespace
metadata:
  name: ferry
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ferryd, namespace: ferry}
data:
  ferryd.conf: |
    # See ferryd.conf(5). None is needed.
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ferryd, namespace: ferry}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ferryd}
  # A node has room for one daemon, so the old one stops first. Its jobs wait for the new one.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 5%}
  minReadySeconds: 10
  template:
    metadata:
      labels: {app.kubernetes.io/name: ferryd}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9483"}
    spec:
      # NVIDIA's GPU Operator sets this label.
      nodeSelector: {nvidia.com/gpu.present: "true"}
      # The NICs and their addresses are the node's, and the daemon must see jobs' processes.
      hostNetwork: true
      hostPID: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 5
      tolerations: [{operator: Exists}]
      initContainers:
        - name: install-plugin
          image: &image ferry:0.2.0
          # Renamed into place, because running jobs have the old file mapped.
          command:
            - sh
            - -ec
            - |
              cp /usr/lib/*/libnccl-net-ferry.so /opt/ferry/lib/plugin.new
              mv /opt/ferry/lib/plugin.new /opt/ferry/lib/libnccl-net-ferry.so
              cp /usr/bin/ferryctl /opt/ferry/lib/ferryctl.new
              mv /opt/ferry/lib/ferryctl.new /opt/ferry/lib/ferryctl
              mkdir -p /opt/ferry/lib/ferry /run/ferry/client
              cp -an /usr/lib/*/ferry/compat /opt/ferry/lib/ferry/
              sed -E 's#hostPath: /usr/(bin|lib/[^/]*)#hostPath: /opt/ferry/lib#' \
                /etc/cdi/ferry.yaml >/run/cdi/ferry.yaml
          volumeMounts:
            - {name: plugin, mountPath: /opt/ferry/lib}
            - {name: runtime, mountPath: /run/ferry}
            - {name: cdi, mountPath: /run/cdi}
      containers:
        - name: ferryd
          image: *image
          command: [sh, -c, 'ulimit -l unlimited; exec ferryd -o "metrics.listen=[$HOST_IP]:9483"']
          ports: [{name: metrics, containerPort: 9483}]
          # For the RDMA and GPU devices. ferryd drops its capabilities once its helper has forked.
          securityContext: {privileged: true}
          env:
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          resources:
            # A busy worker takes a whole core, and there is one for each NIC in use, up to eight.
            requests: {cpu: "8", memory: 2Gi}
          # The first start after a boot waits for the GPUDirect trial.
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          # Well inside peers.deadline, so that jobs outlast a stuck daemon.
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          readinessProbe:
            exec: {command: [ferryctl, status]}
            timeoutSeconds: 5
          volumeMounts:
            - {name: runtime, mountPath: /run/ferry}
            - {name: history, mountPath: /var/lib/ferry}
            - {name: settings, mountPath: /etc/ferry, readOnly: true}
        - name: reload
          image: *image
          command:
            - sh
            - -c
            - |
              trap exit TERM
              while :; do
                settings=$(cksum </etc/ferry/ferryd.conf)
                [ "$settings" = "${known-}" ] || ferryctl reload
                known=$settings
                sleep 5 & wait
              done
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: runtime, mountPath: /run/ferry}
            - {name: settings, mountPath: /etc/ferry, readOnly: true}
        - name: device-plugin
          image: *image
          command: [/usr/share/ferry/kubernetes/device_plugin.py]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
      volumes:
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: runtime, hostPath: {path: /run/ferry, type: DirectoryOrCreate}}
        - {name: history, hostPath: {path: /var/lib/ferry, type: DirectoryOrCreate}}
        - {name: plugin, hostPath: {path: /opt/ferry/lib, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /run/cdi, type: DirectoryOrCreate}}
        - {name: settings, configMap: {name: ferryd}}
