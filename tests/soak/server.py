"""Keeps a service going, with a tenant for each backend, and kills parts of it."""

import contextlib
import json
import random
import threading
import time
from typing import Any

from soak import processes
from soak.stage import PATIENCE, PROFILES, Stage
from support.serving import Client, Service, new_token

# A task may be handed to a spare whose death has not been noticed yet.
UNNOTICED_SECONDS = 1
E2B_PORT = 8300
# It runs one task at a time, so that the others wait in the stored queue.
QUEUE_TENANT = "queue"


class Server:
    def __init__(self, stage: Stage, seed: int, keep_results: str = "1h"):
        self.stage = stage
        self.chance = random.Random(seed)
        self.lock = threading.Lock()
        self.lives = 1
        self.kills: list[tuple[float, str]] = []
        self.kill_times: list[float] = []  # also of those that are claimed, and of crashes
        self.pool_events = {"hit": 0.0, "miss": 0.0}
        self.tokens = {backend: new_token() for backend in PROFILES}
        tenants: dict[str, Any] = {
            backend: {
                "token_sha256": sha256,
                "policies": {name: stage.policy(backend, name) for name in stage.policies(backend)},
                "pool": {"max": 0 if backend == "gvisor" else 2},
                "quotas": {"workspaces": 10000, "cells": 100, "kept_cells": 10000},
            }
            for backend, (_, sha256) in self.tokens.items()
        }
        self.tokens[QUEUE_TENANT] = new_token()
        tenants[QUEUE_TENANT] = {"token_sha256": self.tokens[QUEUE_TENANT][1], "pool": {"max": 0}}
        tenants[QUEUE_TENANT]["quotas"] = {"running": 1}
        self.socket = str(stage.place.folder / "api.sock")
        self.config = stage.place.folder / "service.json"
        self.config.write_text(json.dumps({"tenants": tenants, "keep_results": keep_results}))
        self.service = self.start()

    def start(self) -> Service:
        options = ["--socket", self.socket, "--listen", str(E2B_PORT), "--config", str(self.config)]
        line = [self.stage.program, "serve", *options]
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return Service(line, self.stage.environment, PATIENCE)
            except AssertionError as refusal:
                # A killed server's frontend holds the sockets until it has noticed.
                is_held = "another program" in str(refusal) or "already in use" in str(refusal)
                if not is_held or time.monotonic() > deadline:
                    raise

    def life(self) -> int:
        """Waits out a restart."""
        with self.lock:
            return self.lives

    def client(self, tenant: str) -> Client:
        return Client(self.socket, self.tokens[tenant][0], PATIENCE)

    def workers(self) -> list[int]:
        return processes.children(self.service.process.pid, "sealcell-worker")

    def kill_one(self, fate: str) -> None:
        """Which job a worker has cannot be seen from outside, so it is one of the newest."""
        with self.lock:
            victims = self.workers()
            if fate == "kill init":
                victims = [pid for worker in victims for pid in processes.inits(worker)]
            if victims and processes.kill(self.chance.choice(victims[-6:])):
                self.kills.append((time.monotonic(), fate))
                self.kill_times.append(time.monotonic())

    def count_kills(self, since: float) -> int:
        with self.lock:
            return sum(moment >= since - UNNOTICED_SECONDS for moment in self.kill_times)

    def claim_kill(self, since: float) -> str:
        """Each kill explains at most one job that went wrong."""
        with self.lock:
            for kill in self.kills:
                if kill[0] >= since - UNNOTICED_SECONDS:
                    self.kills.remove(kill)
                    return kill[1]
        return ""

    def count_pool_events(self) -> None:
        for backend in PROFILES:
            with contextlib.closing(self.client(backend)) as client:
                lines = client.ok("GET", "/metrics").decode().splitlines()
            for event in self.pool_events:
                samples = (line for line in lines if f'event="{event}"' in line)
                self.pool_events[event] += sum(float(line.split()[1]) for line in samples)

    def crash(self) -> None:
        """Kills all of it, the server process, or the frontend, in turn; then starts it again."""
        with self.lock:
            self.count_pool_events()
            foreman = self.service.process.pid
            front = processes.children(foreman, "sealcell-frontend")
            for pid in (front, [*self.workers(), foreman, *front], [foreman])[self.lives % 3]:
                processes.kill(pid)
            self.service.process.wait(PATIENCE)
            self.service = self.start()
            self.lives += 1
            self.kill_times.append(time.monotonic())

    def stop(self) -> list[str]:
        self.count_pool_events()
        status = self.service.stop()
        return [f"the service exited {status}: {self.service.said[-5:]}"] if status else []
