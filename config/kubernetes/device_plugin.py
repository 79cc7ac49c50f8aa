#!/usr/bin/python3
"""Offers the kubelet the resource ferry.local/net, which stands for Ferry's CDI device.

A pod cannot name a CDI device itself: container runtimes take that only from a device plugin.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import device_plugin_pb2 as api  # type: ignore[import]
import grpc  # type: ignore[import]

DIRECTORY = Path("/var/lib/kubelet/device-plugins")
SOCKET = DIRECTORY / "ferry.sock"
RESOURCE = "ferry.local/net"
# All containers share the one daemon, so this only has to be more than a node runs.
SLOTS = 256


def get_options(_request: bytes, _context: grpc.ServicerContext) -> bytes:
    return b""


def list_and_watch(_request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    ended = threading.Event()
    if context.add_callback(ended.set):
        devices = [{"id": str(slot), "health": "Healthy"} for slot in range(SLOTS)]
        yield api.Devices(devices=devices).SerializeToString()
        ended.wait()


def allocate(request: bytes, _context: grpc.ServicerContext) -> bytes:
    containers = [{"cdi_devices": [{"name": f"{RESOURCE}=all"}]}
                  for _ in api.AllocateRequest.FromString(request).containers]
    return bytes(api.AllocateResponse(containers=containers).SerializeToString())


def serve() -> grpc.Server:
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler(
        "v1beta1.DevicePlugin", {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(get_options),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(allocate)})])
    server.add_insecure_port(f"unix:{SOCKET}")
    server.start()
    return server


def register() -> bool:
    request = api.Registration(version="v1beta1", endpoint=SOCKET.name, resource_name=RESOURCE)
    with grpc.insecure_channel(f"unix:{DIRECTORY}/kubelet.sock",
                               [("grpc.default_authority", "localhost")]) as kubelet:
        try:
            kubelet.unary_unary("/v1beta1.Registration/Register")(request.SerializeToString(), 10)
        except grpc.RpcError as error:
            print(f"cannot register with the kubelet: {error.details()}", flush=True)
            return False
    print(f"offering {RESOURCE}", flush=True)
    return True


def main() -> None:
    while True:
        server = serve()
        is_registered = register()
        time.sleep(1)
        # A kubelet that restarts removes the socket, and must be told again.
        while is_registered and SOCKET.exists():
            time.sleep(1)
        server.stop(0).wait()


if __name__ == "__main__":
    main()
