"""A stand-in for the Hugging Face Hub on loopback: as much of its HTTP API as pushing and loading a model needs.

huggingface_hub reads its endpoint when it is imported, so the client runs in a new process:

    with Hub(tmp_path) as hub:
        hub.python("...; pipe.push_to_hub('me/model')")  # or subprocess.run(..., env=hub.environment)
        assert "model_index.json" in hub.files("me/model")
"""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    """Keeps its repositories in memory, and the client's cache under `home`."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # repo id -> branch or commit -> path -> bytes
        self.private = set()
        self.downloads = []  # (repo id, path)
        self.stalled = None  # Set it to a list, and it takes the path of each request, which is never answered.
        # repo id -> what its next requests meet: None, a status, "drop", or "slow" for a reply after 7 s
        self.mishaps = {}
        self.closing = threading.Event()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        self.environment = inherited | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(Path(home) / "huggingface"),
            "HF_TOKEN": "hf_stand_in",
            **{f"HF_HUB_DISABLE_{part}": "1" for part in ("XET", "TELEMETRY", "UPDATE_CHECK", "PROGRESS_BARS")},
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
            "OMP_NUM_THREADS": "1",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def files(self, repo, revision="main"):
        return self.repos[repo][revision]

    def commit(self, repo, files, branch="main"):
        """Add `files`, a mapping from paths to bytes or a folder, and return the commit's hash."""
        if isinstance(files, Path):
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in files.rglob("*.*")}
        revisions = self.repos.setdefault(repo, {})
        tree = revisions.get(branch, {}) | files
        revisions[branch] = revisions[_commit_hash(tree)] = tree
        return _commit_hash(tree)

    def python(self, code, **environment):
        """Run `code` in a new process that knows only this Hub, and return what it prints."""
        done = subprocess.run(
            [sys.executable, "-c", code], env=self.environment | environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


def _hash(data):
    return hashlib.sha1(data).hexdigest()


def _commit_hash(tree):
    return _hash(repr(sorted((path, _hash(data)) for path, data in tree.items())).encode())


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def missing(self, what, **headers):
        self.reply({"error": f"{what} not found"}, 404, X_Error_Code=f"{what}NotFound", **headers)

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if hub.stalled is not None:
            hub.stalled.append(path)
            return hub.closing.wait()
        route = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        if not route or route[1] not in hub.repos:
            return self.missing("Repo")
        repo, action, revision, name = (unquote(part or "") for part in route.groups())
        match hub.mishaps[repo].pop(0) if hub.mishaps.get(repo) else None:
            case "slow":
                hub.closing.wait(7)
            case "drop":
                return None
            case int(status):
                return self.reply({"error": "busy"}, status)
        tree = hub.repos[repo].get(revision or "main")
        if tree is None:
            return self.missing("Revision")
        commit = _commit_hash(tree)
        if action == "tree":
            listed = {file: data for file, data in tree.items() if file.startswith(name)}
            return self.reply([{"type": "file", "path": f, "size": len(d), "oid": _hash(d)} for f, d in listed.items()])
        if action != "resolve":
            return self.reply({"id": repo, "sha": commit, "siblings": [{"rfilename": file} for file in tree]})
        if name not in tree:
            return self.missing("Entry", X_Repo_Commit=commit)
        if self.command == "GET":
            hub.downloads.append((repo, name))
        return self.reply(tree[name], ETag=f'"{_hash(tree[name])}"', X_Repo_Commit=commit)

    do_HEAD = do_GET

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        lines = [json.loads(line) for line in self.rfile.read(int(self.headers["Content-Length"])).splitlines()]
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            repo = f"{lines[0]['organization'] or 'me'}/{lines[0]['name']}"
            if repo in hub.repos:
                return self.reply({"url": f"{hub.url}/{repo}"}, 409)
            hub.commit(repo, {})
            if lines[0].get("private") or lines[0].get("visibility") == "private":
                hub.private.add(repo)
            return self.reply({"url": f"{hub.url}/{repo}"})
        route = re.fullmatch(r"/api/models/([^/]+/[^/]+)/(preupload|commit)/([^/]+)", path)
        if not route or route[1] not in hub.repos:
            return self.missing("Repo")
        if route[2] == "preupload":  # Every file travels in the commit itself, so there is no LFS to imitate.
            modes = [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in lines[0]["files"]]
            return self.reply({"files": modes})
        added = [line["value"] for line in lines if line["key"] == "file"]
        commit = hub.commit(route[1], {f["path"]: base64.b64decode(f["content"]) for f in added}, unquote(route[3]))
        return self.reply({"commitOid": commit, "commitUrl": f"{hub.url}/{route[1]}/commit/{commit}"})
