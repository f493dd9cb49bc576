"""The live page in headless Chromium, against real jobs."""

import contextlib
import json
import os
import random
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.broker import require
from tests.commands import daemon, wait_for
from tests.streams import write_jsonl

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
SCRIPT, IMAGE = "<script>", "<img src=x onerror=\"document.title='run'\">"
JOB = ["run", "in.jsonl", "--follow", "--target", "y", "--model", "logistic", "--checkpoint", "state"]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with sync_playwright() as playwright:
        flags = [*OFFLINE, "--disable-gpu", "--no-first-run"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextlib.contextmanager
def opened(browser, url):
    """The page, and the addresses that it asks for. No script may fail, or be stopped by the policy."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page, asked, faults = context.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda said: faults.append(said.text) if said.type == "error" else None)
        page.goto(url)
        yield page, asked
        assert [fault for fault in faults if "Failed to load resource" not in str(fault)] == []


def clicks(count, seed):
    chance = random.Random(seed)
    effects = {SCRIPT: 3, IMAGE: -3, "long" * 60: 1, "plain": 0}
    for _ in range(count):
        kind, size = chance.choice(list(effects)), chance.gauss(0, 1)
        yield {"kind": kind, "size": size, "y": int(effects[kind] + size + chance.gauss(0, 1) > 0)}


def brightness(page):
    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    return sum(json.loads(f"[{colour[4:-1]}]")) / 3


def test_a_job_from_its_first_event_until_it_is_gone_and_back(browser, tmp_path):
    stream = write_jsonl(tmp_path / "in.jsonl", [])
    with (
        daemon(tmp_path, *JOB, "--checkpoint-every", "100ms", "--challenger", "twin:seed=1") as job,
        opened(browser, job.url) as (page, asked),
    ):
        verdict = page.locator("#verdict h2")
        assert f"The live page is at {job.url}/ " in job.log.read_text()
        expect(verdict).to_have_text("Waiting for events")
        expect(page.locator("#loss")).to_contain_text("No prediction has been scored yet.")

        write_jsonl(stream, [*clicks(1500, 0), {"kind": "plain", "y": f"</td>{SCRIPT}"}], "a")
        expect(page.locator("#rate-tile")).to_contain_text("1,500 in all")
        expect(verdict).to_have_text("Healthy")
        expect(page.locator("#checkpoint-tile")).to_contain_text("all is saved")
        loss = f"{job.metric('rolling_log_loss'):#.3g}"
        expect(page.locator("#loss-tile p")).to_have_text(loss)
        expect(page.locator("#calibration-tile p")).to_have_text(f"{job.metric('rolling_calibration'):#.3g}")
        legend = [f"served (main){loss}", "twin", "class shares", "last label"]
        expect(page.locator("#loss .legend > span")).to_contain_text(legend)
        assert page.locator("#calibration circle").count() == 10

        # Names from events stay text.
        assert {f"kind={SCRIPT}", f"kind={IMAGE}"} <= set(page.locator("#weights .name").all_text_contents())
        expect(page.locator("#rejects")).to_contain_text(f'line 1501: label "</td>{SCRIPT}"')
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        assert page.title() == "Healthy · y · streamreg"

        page.get_by_role("button", name="All events").click()
        expect(page.locator("#loss")).to_contain_text("whole life")
        page.locator("#loss .chart").hover()
        expect(page.locator("#loss .cursor")).to_be_attached()

        assert brightness(page) > 200
        page.emulate_media(color_scheme="dark")
        assert brightness(page) < 50
        page.set_viewport_size({"width": 320, "height": 640})
        wait_for(lambda: page.evaluate("document.documentElement.scrollWidth") <= 320, 20)

        write_jsonl(stream, [{"kind": "plain", "y": "maybe"}] * 500, "a")
        expect(verdict).to_have_text("Many rejects")
        expect(page.locator("#rejects-tile")).to_contain_class("warning")

        job.stop()
        expect(verdict).to_have_text("The job is gone")
        expect(page.locator("#loss-tile p")).to_have_text(loss)
        with daemon(tmp_path, "serve", "state", listen=job.url.removeprefix("http://")) as replica:
            expect(verdict).to_have_text("Serving")
            replica.request("/predict", {"kind": SCRIPT})
            expect(page.locator("#requests")).to_contain_text("An answer takes")
        assert {url.partition("?")[0] for url in asked} == {f"{job.url}/", f"{job.url}/status"}


def test_the_demo_stays_up_while_its_page_is_open(browser, tmp_path):
    with daemon(tmp_path, "demo", "--rate", 250) as demo:
        with opened(browser, demo.url) as (page, _):
            expect(page.locator("#verdict h2")).to_have_text("Finished")
            expect(page.locator("#rate-tile")).to_contain_text("1,250 in all")
        assert demo.process.wait(60) == 0


def test_the_token_is_asked_for_and_goes_into_no_address(browser, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", clicks(300, 1))
    with daemon(tmp_path, *JOB, env=os.environ | {"STREAMREG_TOKEN": "sesame"}) as job:
        wait_for(lambda: job.metric("overall_events_learned") == 300)
        with opened(browser, job.url) as (page, asked):
            verdict = page.locator("#verdict h2")
            expect(verdict).to_have_text("This job needs its token")
            expect(page.locator("main")).to_be_hidden()
            for token, outcome in (("wrong 鍵", "That token is wrong"), ("sesame", "Healthy")):
                page.get_by_label("Token").fill(token)
                page.keyboard.press("Enter")
                expect(verdict).to_have_text(outcome)
            page.reload()
            expect(verdict).to_have_text("Healthy")
            kept = [*asked, page.url, str(page.context.storage_state()), job.log.read_text()]
            assert not any("sesame" in text for text in kept)

            # The policy would stop markup that did get in.
            with browser.new_context() as context, pytest.raises(Exception, match="TrustedHTML"):
                other = context.new_page()
                other.goto(job.url)
                other.evaluate("document.body.innerHTML = '<b>bold</b>'")
