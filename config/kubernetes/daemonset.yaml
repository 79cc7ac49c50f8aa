# ferryd on every node. Build the image from Containerfile, and put its name in both places below.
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
  template:
    metadata:
      labels: {app.kubernetes.io/name: ferryd}
    spec:
      # The NICs and their addresses are the node's, and the daemon must see jobs' processes.
      hostNetwork: true
      hostPID: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 5
      tolerations: [{operator: Exists}]
      initContainers:
        - name: install-plugin
          image: ferry:0.1.0
          # Renamed into place, because running jobs have the old file mapped.
          command:
            - sh
            - -ec
            - |
              cp /usr/lib/*/libnccl-net-ferry.so /opt/ferry/lib/plugin.new
              mv /opt/ferry/lib/plugin.new /opt/ferry/lib/libnccl-net-ferry.so
              mkdir -p /opt/ferry/lib/ferry /run/ferry/client
              cp -an /usr/lib/*/ferry/compat /opt/ferry/lib/ferry/
              sed 's|hostPath: /usr/lib/[^/]*|hostPath: /opt/ferry/lib|' /etc/cdi/ferry.yaml \
                >/run/cdi/ferry.yaml
          volumeMounts:
            - {name: plugin, mountPath: /opt/ferry/lib}
            - {name: runtime, mountPath: /run/ferry}
            - {name: cdi, mountPath: /run/cdi}
      containers:
        - name: ferryd
          image: ferry:0.1.0
          command: [sh, -c, ulimit -l unlimited; exec ferryd]
          # For the RDMA and GPU devices. ferryd drops its capabilities once its helper has forked.
          securityContext: {privileged: true}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          resources:
            # A busy worker takes a whole core, and there is one for each NIC in use, up to eight.
            requests: {cpu: "8", memory: 2Gi}
          readinessProbe:
            exec: {command: [ferryctl, status]}
            timeoutSeconds: 5
          volumeMounts:
            - {name: runtime, mountPath: /run/ferry}
            - {name: history, mountPath: /var/lib/ferry}
            - {name: settings, mountPath: /etc/ferry, readOnly: true}
      volumes:
        - {name: runtime, hostPath: {path: /run/ferry, type: DirectoryOrCreate}}
        - {name: history, hostPath: {path: /var/lib/ferry, type: DirectoryOrCreate}}
        - {name: plugin, hostPath: {path: /opt/ferry/lib, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /run/cdi, type: DirectoryOrCreate}}
        - {name: settings, configMap: {name: ferryd}}
