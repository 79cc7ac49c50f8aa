# What a job's pod adds to use the node's ferryd. It needs no privilege and no RDMA device.
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: your-image
      env:
        - {name: NCCL_NET_PLUGIN, value: ferry}
        - {name: NCCL_NET, value: ferry}
        - {name: NCCL_NET_PLUGIN_REF_COUNT, value: "1"}
      resources:
        limits: {nvidia.com/gpu: 1}
      volumeMounts:
        - {name: ferry-socket, mountPath: /run/ferry/client, readOnly: true}
        # /usr/lib64 in an image of the Red Hat family.
        - {name: ferry-plugin, mountPath: /usr/lib/libnccl-net-ferry.so, readOnly: true}
  volumes:
    - {name: ferry-socket, hostPath: {path: /run/ferry/client, type: Directory}}
    - {name: ferry-plugin, hostPath: {path: /opt/ferry/lib/libnccl-net-ferry.so, type: File}}
