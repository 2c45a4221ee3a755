"""A stand-in for OpenShell's gateway, for its real command line to talk to.

Usage: openshell_gateway.py BRIDGE_IP   Prints its port, and serves until its input closes.

A sandbox is a Docker container, in which commands really run. Its proxy checks hosts, ports and
paths, swaps placeholders and logs denials. It isolates nothing, and opens no tunnel.
"""

import http.client
import queue
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from threading import Thread
from urllib.parse import urlsplit

import grpc
from openshell._proto import openshell_pb2 as pb
from openshell._proto import openshell_pb2_grpc as rpc

BRIDGE = sys.argv[1]
HOST = "host.openshell.internal"
PLACEHOLDER = "openshell:resolve:env:"
JSON = "application/json"
NOT_FOUND, INVALID = grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT
sandboxes, providers, profiles, logs, loaded, relays = {}, {}, {}, {}, {}, set()


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True).strip()


def background(target, *arguments):
    Thread(target=target, args=arguments, daemon=True).start()


def find(things, name, context):
    return things[name] if name in things else context.abort(NOT_FOUND, f"{name} not found")


def endpoints(policy):
    return [endpoint for rule in policy.network_policies.values() for endpoint in rule.endpoints]


def load_keys(name, policy):
    """Each load has placeholders of its own, for bound keys only. Older ones keep their keys."""
    bound = {endpoint.credential_binding.provider for endpoint in endpoints(policy)} - {""}
    start = f"{PLACEHOLDER}v{len(loaded[name]) + 1}_"
    keys = [pair for provider in bound for pair in providers[provider].credentials.items()]
    loaded[name].append([(variable, start + variable, key) for variable, key in keys])


def start_proxy(name):
    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.deny(f"NET:OPEN [MED] DENIED /usr/bin/curl(1) -> {self.path}")

        def do_GET(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            endpoint = self.endpoint_for(url)
            has_placeholder = PLACEHOLDER.encode() in body
            if endpoint is None or (has_placeholder and not endpoint.allow_uninspected_credentials):
                return self.deny(f"HTTP:{self.command} [MED] DENIED {self.command} {self.path}")
            # OpenShell does this only for a body that arrives with its headers, as most do.
            if PLACEHOLDER.encode() in body[: 8 << 10]:
                return self.answer(500, b'{"error":"credential_injection_failed"}', JSON)
            headers, bound = dict(self.headers), endpoint.credential_binding.provider
            for variable, placeholder, key in chain(*loaded[name]):
                if bound and variable in providers[bound].credentials:
                    headers = {n: v.replace(placeholder, key) for n, v in headers.items()}
            if PLACEHOLDER in str(headers):
                return self.deny("HTTP:UNKNOWN [HIGH] DENIED UNKNOWN ")
            # On 0.0 the host is its address on the bridge, where the scripted model is not.
            is_model = url.hostname == HOST and bound
            host = "127.0.0.1" if is_model else BRIDGE if url.hostname == HOST else url.hostname
            upstream = http.client.HTTPConnection(host, url.port)
            upstream.request(self.command, url.path, body, headers)
            answer = upstream.getresponse()
            self.answer(answer.status, answer.read(), answer.getheader("Content-Type", ""))

        do_POST = do_GET

        def endpoint_for(self, url):
            for endpoint in endpoints(sandboxes[name].spec.policy):
                allowed = [f"{it.allow.method} {it.allow.path}" for it in endpoint.rules]
                matches = any(fnmatch(f"{self.command} {url.path}", it) for it in allowed)
                is_there = (endpoint.host, endpoint.port) == (url.hostname, url.port or 80)
                if is_there and (matches or not allowed):
                    return endpoint
            return None

        def deny(self, event):
            line = pb.SandboxLogLine(level="OCSF", target="ocsf", source="sandbox")
            line.message = f"{event} [policy:- engine:opa] [reason:no rule matches]"
            line.timestamp_ms = int(time.time() * 1000)
            logs[name].append(line)
            self.answer(403, b'{"error":"policy_denied"}', JSON)

        def answer(self, status, body, kind):
            self.send_response_only(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    proxy = ThreadingHTTPServer((BRIDGE, 0), Proxy)
    background(proxy.serve_forever)
    return f"http://{BRIDGE}:{proxy.server_port}"


class Gateway(rpc.OpenShellServicer):
    def CreateSandbox(self, request, context):
        name = request.name
        self.check_bindings(request.spec.policy, request.spec.providers, context)
        metadata = {"id": name, "name": name, "labels": request.labels, "workspace": "default"}
        sandbox = pb.Sandbox(metadata=metadata, spec=request.spec)
        sandbox.status.phase, sandbox.status.current_policy_version = pb.SANDBOX_PHASE_READY, 1
        logs[name], loaded[name], proxy = [], [], start_proxy(name)
        load_keys(name, request.spec.policy)
        variables = [f"-e{it}={proxy}" for it in ("http_proxy", "https_proxy")]
        options = ["-d", "--init", "--cap-drop=ALL", "-eno_proxy=127.0.0.1", *variables]
        docker("run", "--name", name, *options, request.spec.template.image, *request.spec.command)
        sandboxes[name] = sandbox
        return pb.SandboxResponse(sandbox=sandbox)

    def GetSandbox(self, request, context):
        return pb.SandboxResponse(sandbox=find(sandboxes, request.name, context))

    def ListSandboxes(self, request, context):
        return pb.ListSandboxesResponse(sandboxes=sandboxes.values())

    def DeleteSandbox(self, request, context):
        docker("rm", "-f", find(sandboxes, request.name, context).metadata.name)
        del sandboxes[request.name]
        return pb.DeleteSandboxResponse(deleted=True)

    def WatchSandbox(self, request, context):
        if request.follow_status:
            yield pb.SandboxStreamEvent(sandbox={"status": {"phase": "SANDBOX_PHASE_PROVISIONING"}})
            yield pb.SandboxStreamEvent(sandbox=sandboxes[request.id])
        sent = 0
        while context.is_active():
            for line in logs[request.id][sent:]:
                sent += 1
                yield pb.SandboxStreamEvent(log=line)
            time.sleep(0.05)

    def ExecSandbox(self, request, context):
        if any(len(word) > 32 << 10 for word in request.command):
            context.abort(INVALID, "an argument is too long")
        newest = find(loaded, request.sandbox_id, context)[-1]
        keys = [f"-e{variable}={placeholder}" for variable, placeholder, _ in newest]
        command = ["docker", "exec", "-i", *keys, request.sandbox_id, *request.command]
        pipe, events = subprocess.PIPE, queue.Queue()
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)

        def pump(kind):
            while data := getattr(process, kind).read1():
                events.put(pb.ExecSandboxEvent(**{kind: {"data": data}}))
            events.put(None)

        background(pump, "stdout")
        background(pump, "stderr")
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(request.stdin)
        for _ in range(2):
            yield from iter(events.get, None)
        yield pb.ExecSandboxEvent(exit={"exit_code": process.wait()})

    def CreateSshSession(self, request, context):
        where = {"gateway_host": "127.0.0.1", "gateway_port": 1, "gateway_scheme": "http"}
        return pb.CreateSshSessionResponse(sandbox_id=request.sandbox_id, token="token", **where)

    def RevokeSshSession(self, request, context):
        return pb.RevokeSshSessionResponse(revoked=True)

    def ForwardTcp(self, frames, context):
        init = next(frames).init
        context.send_initial_metadata(())  # The command line sends nothing until it has these.
        name, port = init.sandbox_id, init.tcp.port
        address = docker("inspect", "-f", "{{.NetworkSettings.Networks.bridge.IPAddress}}", name)
        if (name, address, port) not in relays:
            relays.add((name, address, port))
            inwards = ["/sandbox/.swarm/forward.py", f"{address}:{port}", f"127.0.0.1:{port}"]
            docker("exec", "-d", name, "python", *inwards)

        def send(connection):
            with suppress(OSError, grpc.RpcError):
                for frame in frames:
                    connection.sendall(frame.data)
                connection.shutdown(socket.SHUT_WR)

        with suppress(OSError), socket.create_connection((address, port)) as connection:
            background(send, connection)
            while data := connection.recv(1 << 16):
                yield pb.TcpForwardFrame(data=data)

    def check_bindings(self, policy, attached, context):
        slashes = {}
        for endpoint in endpoints(policy):
            if endpoint.credential_binding.provider not in ["", *attached]:
                context.abort(INVALID, "a bound provider is not attached")
            if endpoint.credential_binding.provider and not endpoint.protocol:
                context.abort(INVALID, "a credentialed endpoint is not inspected")
            place, allows = (endpoint.host, endpoint.port), endpoint.allow_encoded_slash
            if endpoint.protocol and slashes.setdefault(place, allows) != allows:
                context.abort(INVALID, "endpoints overlap with conflicting metadata")

    def UpdateConfig(self, request, context):
        sandbox = find(sandboxes, request.name, context)
        self.check_bindings(request.policy, sandbox.spec.providers, context)
        if "unloadable" in request.policy.network_policies:
            context.abort(INVALID, "the rule unloadable cannot be loaded")
        for section in ("filesystem", "landlock", "process"):
            if getattr(request.policy, section) != getattr(sandbox.spec.policy, section):
                context.abort(INVALID, f"{section} cannot change in a live sandbox")
        if request.policy != sandbox.spec.policy:
            sandbox.spec.policy.CopyFrom(request.policy)
            sandbox.status.current_policy_version += 1
            load_keys(request.name, request.policy)
        version = sandbox.status.current_policy_version
        return pb.UpdateConfigResponse(version=version, policy_hash=f"{version:064}")

    def GetSandboxConfig(self, request, context):
        sandbox = find(sandboxes, request.sandbox_id, context)
        answer = pb.sandbox__pb2.GetSandboxConfigResponse
        return answer(policy=sandbox.spec.policy, version=sandbox.status.current_policy_version)

    def GetSandboxPolicyStatus(self, request, context):
        sandbox = find(sandboxes, request.name, context)
        version, policy = sandbox.status.current_policy_version, sandbox.spec.policy
        revision = {"version": version, "status": "POLICY_STATUS_LOADED", "policy": policy}
        return pb.GetSandboxPolicyStatusResponse(revision=revision, active_version=version)

    def GetGatewayConfig(self, request, context):
        return pb.sandbox__pb2.GetGatewayConfigResponse()

    def ImportProviderProfiles(self, request, context):
        imported = {item.profile.id: item.profile for item in request.profiles}
        profiles.update(imported)
        return pb.ImportProviderProfilesResponse(imported=True, profiles=imported.values())

    def GetProviderProfile(self, request, context):
        return pb.ProviderProfileResponse(profile=find(profiles, request.id, context))

    def DeleteProviderProfile(self, request, context):
        return pb.DeleteProviderProfileResponse(deleted=bool(profiles.pop(request.id, None)))

    def CreateProvider(self, request, context):
        find(profiles, request.provider.type, context)
        providers[request.provider.metadata.name] = request.provider
        return pb.ProviderResponse(provider=request.provider)

    def GetProvider(self, request, context):
        return pb.ProviderResponse(provider=find(providers, request.name, context))

    def ListProviders(self, request, context):
        return pb.ListProvidersResponse(providers=providers.values())

    def UpdateProvider(self, request, context):
        provider = find(providers, request.provider.metadata.name, context)
        provider.credentials.update(request.provider.credentials)
        return pb.ProviderResponse(provider=provider)

    def DeleteProvider(self, request, context):
        return pb.DeleteProviderResponse(deleted=bool(providers.pop(request.name, None)))

    def AttachSandboxProvider(self, request, context):
        attached = find(sandboxes, request.sandbox_name, context).spec.providers
        if is_new := request.provider_name not in attached:
            attached.append(find(providers, request.provider_name, context).metadata.name)
        return pb.AttachSandboxProviderResponse(attached=is_new)

    def DetachSandboxProvider(self, request, context):
        find(sandboxes, request.sandbox_name, context).spec.providers.remove(request.provider_name)
        return pb.DetachSandboxProviderResponse(detached=True)


limits = [("grpc.max_receive_message_length", 1 << 20), ("grpc.http2.max_ping_strikes", 0)]
server = grpc.server(ThreadPoolExecutor(64), options=limits)
rpc.add_OpenShellServicer_to_server(Gateway(), server)
print(server.add_insecure_port("127.0.0.1:0"), flush=True)
server.start()
sys.stdin.read()
server.stop(0)
for left in sandboxes:
    docker("rm", "-f", left)
