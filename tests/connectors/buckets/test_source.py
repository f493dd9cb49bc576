import contextlib
import functools
import gzip
import io
import logging
import os
import random
import re
import select
import socket
import socketserver
import threading
import time
import traceback
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamreg import run
from streamreg_base.errors import UsageError
from streamreg_base.options import Duration
from streamreg_connectors.buckets import scan, store
from streamreg_connectors.buckets.settings import BucketSettings, BucketUrl
from streamreg_connectors.buckets.source import BucketSource
from streamreg_connectors.files.entry import stamp_of
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource
from streamreg_connectors.source import Reading
from tests import clouds, s3
from tests.broker import eventually
from tests.cluster.threads import Threads, run_on
from tests.commands import daemon, read_lines
from tests.connectors.source_contract import Running, SourceContract, numbers_in, read_chunks, read_numbers, saved

SERVERS = {"s3": s3.S3Server, "gs": clouds.GcsServer, "az": clouds.AzureServer}


def on(*names):
    """Runs a test in these clouds. One without this mark checks what all share, and runs on S3."""
    return pytest.mark.parametrize("cloud", names)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as running:
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCE_", "SERVICE_ACCOUNT", "IDENTITY_")):
                patch.delenv(name)
        for name, value in s3.ENVIRONMENT.items():
            patch.setenv(name, value)

        @functools.cache
        def start(cloud):
            server = SERVERS[cloud](tmp_path_factory.mktemp(cloud))
            point_at(server, server.url, patch)
            return running.enter_context(server)

        yield start


def point_at(server, url, patch):
    for name, value in server.environment(url).items():
        patch.setenv(name, value)


@pytest.fixture
def cloud():
    return "s3"


@pytest.fixture
def server(start, cloud):
    return start(cloud)


@pytest.fixture
def folder(server, monkeypatch):
    monkeypatch.setattr(scan, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.02)
    return Folder(server)


class Folder:
    def __init__(self, server):
        self.server, self.path = server, server.prefix()

    def put(self, name, data):
        self.server.put(f"{self.path}/{name}", data)

    def delete(self, name):
        self.server.delete(f"{self.path}/{name}")

    @property
    def address(self):
        return self.server.address(self.path)

    def source(self, key="", share=(0, 1), **files):
        return BucketSource(self.address + key, BucketSettings(list_every=Duration(0.03)), FileSettings(**files), share)


@pytest.fixture
def relay(server):
    """Passes connections on to the server. It cuts them while `budget`, in bytes of answers, is used up."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", server.port)) as upstream:
                while data := (ready := select.select([self.request, upstream], [], [])[0][0]).recv(4096):
                    front.budget -= len(data) if ready is upstream else 0
                    if front.budget < 0:
                        return
                    (self.request if ready is upstream else upstream).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as front:
        front.daemon_threads, front.budget, front.url = (
            True,
            float("inf"),
            f"http://127.0.0.1:{front.server_address[1]}",
        )
        threading.Thread(target=front.serve_forever, args=(0.02,)).start()
        yield front
        front.shutdown()


def lines(start, end):
    """Varied enough that an equal object is a copy."""
    return b"".join(b'{"n": %d, "x": %d}\n' % (n, random.Random(n).randrange(10**6)) for n in range(start, end))


def measure(source, name):
    return next(measure.value for measure in source.status().measures if measure.name == name)


def position_after(source, position=None):
    return saved(read_chunks(source, position)[-1].position)


@on(*SERVERS)
class TestAnObjectForEachAppend(SourceContract):
    @pytest.fixture
    def stream(self, folder):
        names = map("{:03}.jsonl".format, range(1000))
        return SimpleNamespace(
            append=lambda values: folder.put(next(names), b"\n".join([*values, b""])),
            source=lambda endless=False: folder.source(follow=endless),
        )


@on(*SERVERS)
class TestOneObjectThatGrows(SourceContract):
    @pytest.fixture
    def stream(self, folder):
        content = []
        return SimpleNamespace(
            append=lambda values: content.extend(values) or folder.put("a.jsonl", b"\n".join([*content, b""])),
            source=lambda endless=False: folder.source("/a.jsonl", follow=endless),
        )


@on(*SERVERS)
def test_formats_names_and_globs_are_those_of_files(folder):
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"n": [4, 5, 6]}), parquet, row_group_size=2)
    folder.put("day=1/a b+ü.csv", b"n;x\n0;1\n1;2")
    folder.put("day=1/b.gz", gzip.compress(lines(2, 4)))
    folder.put("day=2/c.parquet", parquet.getvalue())
    for name in ["day=2/_SUCCESS", "_temporary/d.csv", "e.csv.tmp"]:
        folder.put(name, lines(90, 91))
    folder.put("empty", b"")
    folder.server.put(f"{folder.path}-other/f.jsonl", lines(91, 92))
    assert read_numbers(folder.source()) == read_numbers(folder.source("/")) == list(range(7))
    assert read_numbers(folder.source("/**/*.parquet")) == [4, 5, 6]
    assert read_numbers(folder.source("/day=[13]")) == [0, 1, 2, 3]
    seen = 0
    for chunk in read_chunks(folder.source(), batch_size=2):
        seen += len(chunk.decode())
        assert read_numbers(folder.source(), chunk.position) == list(range(seen, 7))


def test_an_object_that_sorts_before_those_read_is_read(folder):
    folder.put("m", lines(0, 2))
    with Running(folder.source(follow=True)) as running:
        running.take(2)
        folder.put("a", lines(2, 4))
        assert numbers_in(running.take(2)) == [2, 3]
    folder.put("b", lines(4, 6))
    assert read_numbers(folder.source(), running.position) == [4, 5]


def test_an_unchanged_object_is_not_downloaded_again(folder, monkeypatch):
    folder.put("a", lines(0, 2))
    position = position_after(folder.source())
    monkeypatch.delattr(store.Store, "download")
    assert read_numbers(folder.source(), position) == []


def test_copies_are_skipped_unless_they_may_be_equal_by_chance(folder, tmp_path):
    (tmp_path / "history").write_bytes(lines(0, 40))
    position = position_after(FileSource(str(tmp_path), FileSettings()))
    objects = [lines(0, 50), gzip.compress(lines(0, 50)), lines(0, 45), lines(7, 8), lines(7, 8)]
    for name, data in enumerate(objects):
        folder.put(name, data)
    assert read_numbers(folder.source(), position) == [*range(40, 50), 7, 7]


def test_an_overwritten_object_is_refused_or_else_all_new(folder):
    folder.put("a", lines(0, 3))
    position = position_after(folder.source())
    folder.put("a", lines(1, 5))
    with pytest.raises(UsageError, match="--replaced-files read"):
        read_numbers(folder.source(), position)
    assert read_numbers(folder.source(replaced_files="read"), position) == [1, 2, 3, 4]
    with Running(folder.source(follow=True), position) as running:
        assert numbers_in(running.take(4)) == [1, 2, 3, 4]
    assert read_numbers(folder.source(), running.position) == []


@on("s3", "gs")
def test_two_versions_with_one_size_and_time_are_not_confused(folder, monkeypatch):
    monkeypatch.setattr(scan, "SETTLE_SECONDS", 1.0)
    time.sleep(-time.time() % 1)  # So that both are written in one second.
    folder.put("a", b"n\n1\n")
    with Running(folder.source(follow=True)) as running:
        assert numbers_in(running.take(1)) == [1]
        folder.put("a", b"n\n2\n")
        assert numbers_in(running.take(1)) == [2]


@on(*SERVERS)
def test_a_fresh_object_is_read_at_once_and_its_version_checked_until_it_has_settled(folder, monkeypatch):
    monkeypatch.setattr(scan, "SETTLE_SECONDS", 600)
    folder.put("a", b"n\n1\n")
    folder.put("b", b"n\n2\n")
    fresh, listing = position_after(folder.source()), store.Store.listing
    stamps = {entry["path"]: stamp_of(entry)._replace(changed_ns=0) for entry in fresh.values()}
    folder.put("a", b"n\n3\n")
    with monkeypatch.context() as patch:  # As if the new version had the same time.
        patch.setattr(store.Store, "listing", lambda self: listing(self) | stamps)
        assert read_numbers(folder.source(replaced_files="read"), fresh) == [3]
    monkeypatch.setattr(scan, "SETTLE_SECONDS", 0)
    settled = position_after(folder.source(replaced_files="read"), fresh)
    for name in ["download", "is_current"]:
        monkeypatch.delattr(store.Store, name)
    assert read_numbers(folder.source(), settled) == []


@on(*SERVERS)
@pytest.mark.parametrize("settle_seconds", [0, 600])
def test_an_object_that_is_overwritten_between_listing_and_download_is_read_once(folder, monkeypatch, settle_seconds):
    monkeypatch.setattr(scan, "SETTLE_SECONDS", settle_seconds)
    folder.put("a", b"n\n1\n")
    listing = store.Store.listing

    def outdated(self):
        return {path: stamp._replace(modified_ns=10**18) for path, stamp in listing(self).items()}

    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "listing", outdated)
        chunks = read_chunks(folder.source(replaced_files="read"))
    assert numbers_in(chunk.decode() for chunk in chunks) == [1]
    chunks = read_chunks(folder.source(replaced_files="read"), chunks[-1].position)
    assert numbers_in(chunk.decode() for chunk in chunks) == []
    monkeypatch.delattr(store.Store, "download")
    assert read_numbers(folder.source(replaced_files="read"), chunks[-1].position) == []


@on(*SERVERS)
@pytest.mark.parametrize("newer", [lines(0, 60).replace(b'"x"', b'"z"'), lines(0, 9)])
def test_an_object_that_is_overwritten_during_its_download_is_not_mixed(folder, monkeypatch, newer):
    folder.put("a", lines(0, 60))
    recovered, blocks = store.Store._recovered, []

    def between_blocks(self):
        blocks.append(threading.current_thread())
        if sum(thread.name.startswith("download") for thread in blocks) == 1:
            folder.put("a", newer)
        recovered(self)

    monkeypatch.setattr(store, "BLOCK_BYTES", 400)
    monkeypatch.setattr(store.Store, "_recovered", between_blocks)
    batches = [chunk.decode() for chunk in read_chunks(folder.source())]
    assert [batch.raw(row) for batch in batches for row in range(len(batch))] == newer.splitlines()


@on(*SERVERS)
def test_objects_that_vanish_unread_are_counted(folder, monkeypatch):
    for index, name in enumerate("abcd"):
        folder.put(name, lines(4 * index, 4 * index + 4))
    monkeypatch.setattr(scan, "_AHEAD", 0)
    chunks = read_chunks(folder.source("/[ab]"), batch_size=2)
    halfway = next(chunk.position for chunk in chunks if numbers_in([chunk.decode()]) == [4, 5])
    folder.delete("a")
    folder.delete("b")
    source, found = folder.source(), []
    for chunk in source.chunks(saved(halfway), Reading(), threading.Event()):
        found += (numbers := numbers_in([chunk.decode()]))
        if numbers:
            folder.delete("d")
    assert found == [8, 9, 10, 11]
    assert measure(source, "files_lost_total") == 2
    assert measure(source, "file_lost_bytes_total") == len(lines(6, 8) + lines(12, 16))


def test_what_was_added_to_an_object_that_vanishes_is_counted(folder, monkeypatch):
    folder.put("a", lines(0, 2))
    position, listing = position_after(folder.source()), store.Store.listing
    folder.put("a", lines(0, 5))
    monkeypatch.setattr(store.Store, "listing", lambda self: (listing(self), folder.delete("a"))[0])
    assert read_numbers(source := folder.source(), position) == []
    assert measure(source, "file_lost_bytes_total") == len(lines(2, 5))


def test_an_object_that_one_listing_left_out_is_not_read_again(folder, monkeypatch):
    folder.put("a", lines(0, 1))
    folder.put("b", lines(1, 2))
    position, listing = position_after(folder.source()), store.Store.listing
    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "listing", lambda self: dict(list(listing(self).items())[1:]))
        position = position_after(folder.source(), position)
    assert sum("gone" in entry for entry in position.values()) == 1
    assert read_numbers(folder.source(), position) == []


def test_shares_are_disjoint_and_keep_copies_together(folder):
    for index in range(6):
        folder.put(f"{index}", lines(30 * index, 30 * index + 30))
    folder.put("copy", lines(30, 60))
    shares = [read_chunks(folder.source(share=(index, 2))) for index in range(2)]
    numbers = [numbers_in(chunk.decode() for chunk in chunks) for chunks in shares]
    assert all(numbers)
    assert sorted(numbers[0] + numbers[1]) == list(range(180))
    folder.put("0", lines(0, 30) + lines(180, 181))
    joined = {**shares[0][-1].position, **shares[1][-1].position}
    assert [n for index in range(3) for n in read_numbers(folder.source(share=(index, 3)), joined)] == [180]


@on(*SERVERS)
@pytest.mark.parametrize("follow", [False, True])
def test_an_outage_is_waited_out_at_the_start_and_within_an_object(folder, relay, monkeypatch, caplog, follow):
    monkeypatch.setattr(store, "BLOCK_BYTES", 20_000)
    folder.put("a", lines(0, 3000))
    relay.budget = 0
    point_at(folder.server, relay.url, monkeypatch)
    with Running(folder.source(follow=follow)) as running:
        eventually(lambda: re.search("is being retried: (NETWORK_CONNECTION|no answer)", caplog.text))
        assert not running.source.status().ready
        relay.budget = 35_000
        eventually(lambda: relay.budget < 0 and not running.source.status().ready)
        assert not measure(running.source, "bucket_reachable")
        relay.budget = float("inf")
        assert numbers_in(running.take(3000)) == list(range(3000))
        assert running.source.status().ready
        if follow:  # It can be stopped during one.
            relay.budget = 0
            eventually(lambda: not running.source.status().ready)


def test_refusals_name_their_cause_and_no_key(folder, monkeypatch, caplog):
    folder.put("a", lines(0, 2))
    settings = BucketSettings(folder.server.url, s3.REGION)

    def refusal(address, expected):
        with pytest.raises(UsageError, match=expected) as raised:
            read_chunks(BucketSource(address, settings, FileSettings()))
        assert not any(key in f"{raised.value} {caplog.text}" for key in (s3.KEY, *s3.SECRET.split("/")))

    refusal("s3://nowhere/a", "no such bucket")
    refusal(f"s3://{folder.path}/b", "no object is at")
    refusal(f"s3://{s3.KEY}:{s3.SECRET}@events/a", "AWS_ACCESS_KEY_ID")
    refusal(f"s3://events/a?X-Amz-Credential={s3.KEY}", "AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.SECRET + "x")
    refusal(f"s3://{folder.path}", "cannot list .*SIGNATURE_DOES_NOT_MATCH.*credentials")
    monkeypatch.setenv("AWS_ENDPOINT_URL", folder.server.url.replace("//", f"//{s3.KEY}:{s3.SECRET}@"))
    settings = BucketSettings(s3_region=s3.REGION)
    refusal(f"s3://{folder.path}", "AWS_ENDPOINT_URL is just")


def test_an_object_that_is_denied_is_passed_over(folder, monkeypatch, caplog):
    folder.path = "events/guarded"
    for index, name in enumerate(["open/a", "secret/b", "open/c"]):
        folder.put(name, lines(index, index + 1))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.LISTER)
    assert read_numbers(source := folder.source()) == [0, 2]
    assert measure(source, "files_unreadable_total") == 1
    assert [record.message for record in caplog.records if record.levelno == logging.ERROR] == [
        "s3://events/guarded/secret/b is passed over: ACCESS_DENIED"
    ]


def test_workers_learn_each_object_once(folder, tmp_path):
    for index in range(4):
        folder.put(f"{index}", lines(30 * index, 30 * index + 30))
        if index % 2:
            snapshot = run_on(Threads, folder.address, target="x", checkpoint=str(tmp_path), workers=2)
            assert snapshot.summary()["events"] == 30 * index + 30


@on("az")
def test_azure_needs_only_the_rights_to_read_and_list_and_never_shows_a_signature(folder, relay, monkeypatch, caplog):
    folder.put("a", lines(0, 2))
    point_at(folder.server, relay.url, monkeypatch)
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", folder.server.sas("rl"))
    relay.budget = 0
    with Running(folder.source()) as running:
        eventually(lambda: "is being retried" in caplog.text)
        relay.budget = float("inf")
        assert numbers_in(running.take(2)) == [0, 1]
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", folder.server.sas("r"))
    assert read_numbers(folder.source("/a")) == [0, 1]
    shown = refusal_of(folder.source(), "cannot list .*403, AuthorizationPermissionMismatch")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", folder.server.sas("l"))
    shown += refusal_of(folder.source(), "/a.*403")
    assert "sig=" not in shown + caplog.text


def refusal_of(source, expected):
    """All that a traceback would show."""
    with pytest.raises(UsageError, match=expected) as raised:
        read_chunks(source)
    return "".join(traceback.format_exception(raised.value))


@on("az")
def test_azures_refusals_name_their_cause_and_no_key(folder, monkeypatch):
    refusal_of(folder.source(), "no object is at")
    folder.path = "nowhere/a"
    refusal_of(folder.source(), "cannot list .*ContainerNotFound")
    for key, cause in [("d3Jvbmcga2V5", "403, AuthorizationFailure"), ("not base 64!", "unreadable")]:
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", key)
        assert key not in refusal_of(folder.source(), f"{cause}.*AZURE_STORAGE_ACCOUNT_KEY")


@on("gs", "az")
def test_missing_credentials_stop_a_job_at_its_start(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # Where gcloud keeps a login.
    for name in ["GOOGLE_BEARER_TOKEN", "AZURE_STORAGE_ACCOUNT_KEY"]:
        monkeypatch.delenv(name, raising=False)
    refusal_of(folder.source(), "no access token was given; check .*credentials")


@on("gs", "az")
def test_a_malformed_endpoint_is_refused_unquoted(folder, monkeypatch):
    for url in [folder.server.host, f"{folder.server.url}/?sig=hush", ""]:
        monkeypatch.setenv("GOOGLE_BASE_URL", url)
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", url)
        assert "hush" not in refusal_of(folder.source(), "(URL|ENDPOINT) is just http")


@on("gs")
def test_a_damaged_key_file_is_not_quoted(folder, monkeypatch, tmp_path):
    key = folder.server.TOKEN
    (tmp_path / "key.json").write_text(f'{{"type": "{key}"}}')
    monkeypatch.delenv("GOOGLE_BEARER_TOKEN")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    assert key not in refusal_of(folder.source(), "unreadable.*GOOGLE_APPLICATION_CREDENTIALS")


@on("gs", "az")
def test_the_mark_of_a_folder_is_no_lost_object(folder):
    folder.put("day/", b"")
    folder.put("day/a", lines(0, 2))
    assert read_numbers(source := folder.source()) == [0, 1]
    assert measure(source, "files_lost_total") == 0


@on("gs", "az")
def test_an_object_with_a_content_encoding_is_read_whole_or_refused(folder, cloud):
    folder.server.put(f"{folder.path}/a", gzip.compress(lines(0, 200)), encoding="gzip")
    for source in [folder.source(), folder.source("/a")]:
        if cloud == "gs":
            refusal_of(source, "its Content-Encoding is gzip")
        else:
            assert read_numbers(source) == list(range(200))


@on("gs")
def test_a_name_that_cannot_be_listed_is_refused_and_not_left_out(folder):
    folder.put("a//b", lines(0, 2))
    refusal_of(folder.source(), "cannot list .*an empty, . or .. part")
    refusal_of(folder.source("/../a"), "cannot list .*an empty, . or .. part")


def test_each_spelling_of_an_address_is_one_place(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "shop")
    spellings = ["az://logs", "abfss://logs@shop.dfs.core.windows.net", "wasbs://logs@shop.blob.core.windows.net"]
    assert {str(BucketUrl.of(f"{start}/a/b")) for start in spellings} == {"az://logs@shop/a/b"}
    assert str(BucketUrl.of("abfs://logs@other")) == "az://logs@other/"
    assert str(BucketUrl.of("gcs://logs/a")) == "gs://logs/a"
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME")
    with pytest.raises(UsageError, match="az://logs@ACCOUNT/KEY"):
        BucketUrl.of("az://logs/a")


@pytest.mark.parametrize(
    "address",
    ["az://logs@shop/a?sig=hush", "az://logs@shop?sig=hush", "abfs://shop:hush@logs/a", "gs://me:hush@logs/a"],
)
def test_an_address_that_holds_a_key_is_refused_unquoted(address):
    with pytest.raises(UsageError, match="no login, port or query") as raised:
        BucketUrl.of(address)
    assert "hush" not in str(raised.value)


def test_a_checkpoint_in_a_bucket_is_refused_and_not_put_in_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="must be a folder on a disk"):
        run([{"x": 1, "y": 2}], target="y", checkpoint="s3://events/state")
    assert not list(tmp_path.iterdir())


@on("s3", "az")
def test_a_killed_job_learns_each_event_once_and_stores_no_key(folder, tmp_path):
    parts = [lines(500 * index, 500 * index + 500) for index in range(3)]
    (tmp_path / "all.jsonl").write_bytes(b"".join(parts))
    options = "--target", "x", "--checkpoint", "state", "--predictions", "out.jsonl", "--list-every", "50ms"
    folder.put("0", parts[0])
    run(folder.address, target="x", checkpoint=tmp_path / "state", predictions=str(tmp_path / "out.jsonl"))
    folder.put("1", parts[1])
    with daemon(tmp_path, "run", folder.address, "--follow", *options) as job:
        job.wait_until_learned(1000)
        assert (job.request("/readyz")[0], job.metric("bucket_reachable")) == (200, 1)
    folder.put("2", parts[2])
    resumed = run(folder.address, target="x", checkpoint=tmp_path / "state", predictions=str(tmp_path / "out.jsonl"))
    whole = run(tmp_path / "all.jsonl", target="x", predictions=str(tmp_path / "whole.jsonl"))
    assert resumed.model.weights == whole.model.weights
    ours, theirs = ([row["prediction"] for row in read_lines(tmp_path / name)] for name in ("out.jsonl", "whole.jsonl"))
    assert ours == theirs
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(secret.encode() in written for secret in folder.server.secrets)
