"""Reports in a real browser. Chromium must be installed."""

import html
import json
import re
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

# The report allows no script, so a page round it does the measuring.
PROBE = """<meta charset="utf-8"><pre id="found"></pre><script>
function measure(frame) {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect();
  document.getElementById("found").textContent = JSON.stringify({
    tags: all("body *").map((element) => element.localName),
    handlers: all("*").flatMap((element) => element.getAttributeNames()).filter((name) => name.startsWith("on")),
    first: page.querySelector("h1 + *").className,
    headings: all("h2").map((heading) => heading.textContent),
    text: page.body.innerText,
    drawn: all("svg text, figcaption, .legend").map((element) => element.textContent).join("\\n"),
    stacked: all("mfrac").map((own) => box(own.children[0]).bottom <= box(own.children[1]).top),
    plots: all("figure > svg").map((plot) => [box(plot).width, plot.querySelectorAll("text.label").length]),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
}
</script><iframe src="problem.result/report.html" width="420" height="800" onload="measure(this)"></iframe>"""

MARKUP = "<img src=x onerror=alert(1)><blink>"


def command(folder, *arguments):
    run = subprocess.run(
        [sys.executable, "-m", "backsolve", *arguments], cwd=folder, capture_output=True, encoding="utf-8", check=False
    )
    assert run.returncode == 0, run.stderr
    return run.stdout + run.stderr


def opened(folder):
    (folder / "probe.html").write_text(PROBE, "utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--allow-file-access-from-files"]
    browser = ["chromium", *flags, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    page = subprocess.run(
        [*browser, (folder / "probe.html").as_uri()], capture_output=True, encoding="utf-8", check=True, timeout=120
    )
    found = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', page.stdout, re.DOTALL)[1]))
    assert "verdict" in found["first"]
    assert found["headings"][-1] == "Repeating the run"
    assert found["plots"] and all(width > 250 and labels >= 2 for width, labels in found["plots"])
    assert found["overflow"] == 0
    assert not found["handlers"] and not {"script", "img", "blink", "iframe"} & set(found["tags"])
    return found


@pytest.mark.parametrize("example", ["pumping-test", "poisson-field", "island-aquifer"])
def test_a_report_is_laid_out(example, tmp_path):
    command(tmp_path, "example", example, "-o", ".")
    command(tmp_path, "solve", "problem.toml")
    found = opened(tmp_path)
    assert found["headings"][0] == "Estimates" and "Equations" in found["headings"]
    assert "math" in found["tags"] and all(found["stacked"])
    assert "`" not in found["text"]


def test_hostile_text_in_a_problem_stays_text(tmp_path):
    labels = [MARKUP, "=1+1", "red\x1b[31m"]
    rows = [f"{label},{x},{x * (k + 1) + x % 2 / 10},1" for k, label in enumerate(labels) for x in range(6)]
    (tmp_path / f"{MARKUP}.csv").write_text("\n".join([f"well,x,y,{MARKUP}", *rows]))
    (tmp_path / "problem.toml").write_text(f"""# </title></h1>{MARKUP}
        inputs = ["well", "x"]
        define.y = "2*k*x/2"
        unknown.k = {{ guess = 1, of = ["well"] }}
        data = [{{ file = "{MARKUP}.csv" }}]
    """)
    printed = command(tmp_path, "solve", "problem.toml")
    assert "\x1b" not in printed and MARKUP in printed
    readings = (tmp_path / "problem.result/readings.csv").read_text("utf-8")
    assert "\x1b" not in readings and ",'=1+1," in readings
    found = opened(tmp_path)
    assert f"k[{MARKUP}]" in found["text"] and MARKUP in found["drawn"]
    assert found["stacked"] == [True]


def test_hostile_headings_in_a_fit_stay_text(tmp_path):
    rows = [f"{x},{x * x}" for x in range(12)]
    (tmp_path / "it's.csv").write_text("\n".join([f"</svg><blink>,{MARKUP}", *rows]))
    command(tmp_path, "fit", "it's.csv", "-o", "problem.result", "--seed", "3")
    found = opened(tmp_path)
    assert MARKUP in found["text"] and "</svg><blink>" in found["drawn"]
    assert "backsolve fit 'it'\\''s.csv' --seed=3" in found["text"]
