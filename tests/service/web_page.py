#!/usr/bin/env python3
"""Opens the web page in Chromium, with the programs of tests/support/tally in $THAW_PROGRAMS.

Given a file's name, it also saves a picture of the page there.
"""

import base64
import html
import re
import shutil
import subprocess
import sys
import tomllib

from facility import Facility, until

SKIPPED = 77
MARKUP = "<img src=x onerror=\"document.title='taken'\">"


def key_digest(certificate):
    """As Chromium wants it, to trust this one certificate."""
    steps = 'openssl x509 -pubkey -noout <"$0" | openssl pkey -pubin -outform der'
    command = ["sh", "-c", steps + " | openssl dgst -sha256 -binary", certificate]
    return base64.b64encode(subprocess.check_output(command)).decode()


def browse(facility, path, *words):
    token = tomllib.loads((facility.folder / "ada.toml").read_text())["token"]
    site = re.search(r"https://(\S+)", facility.log())[1]
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={facility.folder}/browser",
        f"--ignore-certificate-errors-spki-list={key_digest(facility.state / 'certificate.pem')}",
        "--virtual-time-budget=1500",
        *words,
        f"https://ada:{token}@{site}{path}",
    ]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def main():
    if not shutil.which("chromium"):
        print("skipped: Chromium is not installed")
        sys.exit(SKIPPED)
    with Facility() as facility:
        facility.start_server("--web=127.0.0.1:0")
        facility.start_worker()
        facility.thaw("user", "ada", "--save=ada.toml")
        (facility.folder / "a.mrc").write_text("a")
        (facility.folder / "table").write_text("a.mrc\n" * 4)
        (facility.folder / MARKUP).touch()
        ada = {"profile": "ada.toml"}
        facility.thaw("tally", "--table=table", "--out=out", "--label", MARKUP, **ada)
        facility.run("tally", "--table", MARKUP, "--detach", **ada)
        facility.thaw("tally", "--table=table", "--gate=never", "--detach", **ada)
        facility.thaw("tally", "--table=table", "--label=not hers", "--detach")
        until(lambda: "'done': 2.5" in str(facility.thaw("jobs", **ada)))

        page = browse(facility, "/", "--dump-dom")
        assert "<img" not in page and "<title>thaw</title>" in page, page
        text = html.unescape(page)
        assert text.count(MARKUP) == 2 and f"{MARKUP}: it names no file" in text, text
        for words in ["Adding: 2 of 4 files", "job 3: Adding", "/jobs/1/report.html", "<td>CPU"]:
            assert words in text, (words, text)
        assert "not hers" not in text
        assert "<title>Sums</title>" in browse(facility, "/jobs/1/report.html", "--dump-dom")
        for picture in sys.argv[1:]:
            browse(facility, "/", f"--screenshot={picture}", "--window-size=1200,640")


if __name__ == "__main__":
    main()
