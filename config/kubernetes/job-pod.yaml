# A job's pod adds only the resource ferry.local/net. CDI then gives it the plugin, the socket,
# ferryctl and NCCL's variables. It needs no privilege, no hostPath and no RDMA device.
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: your-image
      resources:
        limits: {nvidia.com/gpu: 1, ferry.local/net: 1}
