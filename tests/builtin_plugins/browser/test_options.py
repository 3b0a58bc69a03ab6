import pytest

from clio_coder.builtin_plugins.browser.addresses import completed, is_granted, web_url
from clio_coder.schemas import browser
from clio_coder.schemas.errors import UserError


async def test_settings_come_from_two_files_and_variables_and_the_later_wins(
    clio, live, monkeypatch
):
    lines = ["browser:", "  max_pages: 3", "  frame_width: 900", "  profile: lab", "  max_page: 4"]
    (clio.config / "config.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    clio.set(browser={"frame_width": 1000, "profile": "home"})
    variables = {"PROFILE": "2", "GRANTED_HOSTS": "*.a.org, b.org *", "ALLOW_UNSANDBOXED": "1"}
    for name, value in variables.items():
        monkeypatch.setenv(f"CLIO_BROWSER_{name}", value)

    setup = await live.request(browser.ReadBrowserSetup())

    assert setup.settings == browser.BrowserSettings(
        max_pages=3,
        frame_width=1000,
        profile="2",
        granted_hosts=("*.a.org", "b.org", "*"),
        allow_unsandboxed=True,
    )
    assert [setup.sources[name] for name in ("max_pages", "frame_width", "profile")] == [
        "config.yaml",
        "settings.yaml",
        "CLIO_BROWSER_PROFILE",
    ]
    assert "allow_unsandboxed is on" in setup.warnings[0]
    assert "'*' in granted_hosts allows nothing" in setup.warnings[1]
    assert (
        "config.yaml:5: browser.max_page: unknown key. Did you mean max_pages?" in setup.warnings[2]
    )

    saved = await live.request(browser.SaveBrowserSettings({"max_pages": 5, "frame_width": None}))
    assert (saved.settings.max_pages, saved.settings.frame_width) == (5, 900)
    for bad in ({"max_pages": 0}, {"profile": "../other"}, {"colour": "red"}):
        with pytest.raises(UserError, match=next(iter(bad))):
            await live.request(browser.SaveBrowserSettings(bad))
    assert await live.request(browser.ReadBrowserSetup()) == saved


@pytest.mark.parametrize(
    ("content", "told"),
    [("Browser:\n  max_pages: 3", ":1: Browser: must be written browser"), ("- a", "found a list")],
)
async def test_a_config_file_that_would_go_unheeded_is_named(clio, live, content, told):
    (clio.config / "config.yaml").write_text(content)
    with pytest.raises(UserError, match=f"config.yaml.*{told}"):
        await live.request(browser.ReadBrowserSetup())


@pytest.mark.parametrize(
    ("name", "value"), [("MAX_PAGES", "many"), ("BACKEND", "firefox"), ("ALLOW_UNSANDBOXED", "eh")]
)
async def test_a_bad_variable_is_named(live, monkeypatch, name, value):
    monkeypatch.setenv(f"CLIO_BROWSER_{name}", value)
    with pytest.raises(UserError, match=f"^CLIO_BROWSER_{name}: "):
        await live.request(browser.ReadBrowserSetup())


@pytest.mark.parametrize(
    ("content", "told"), [('{"version": 2, "permits": 1}', "newer"), ("{", "damaged")]
)
async def test_grants_that_cannot_be_read_allow_nothing(clio, live, browsing, site, content, told):
    (folder := clio.state / "private/browser").mkdir(parents=True)
    (folder / "permits.json").write_text(content)
    assert told in await browsing.agent("open", url=site.url, fails=True)


def test_doctor_names_the_browser(clio):
    clio.set(browser={"backend": "cdp", "cdp_url": "msedge"})
    assert "Attaches to msedge" in clio("doctor", "--json").stdout


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("example.org/a", "https://example.org/a"),
        ("example.org:8443", "https://example.org:8443"),
        (" localhost:3000/a ", "http://localhost:3000/a"),
        ("192.168.1.4", "http://192.168.1.4"),
        ("HTTP://example.org", "HTTP://example.org"),
        ("about:blank", "about:blank"),
    ],
)
def test_an_address_gets_the_scheme_that_was_left_out(typed, address):
    assert completed(typed) == address


@pytest.mark.parametrize(
    ("address", "is_allowed"),
    [
        ("https://data.example.org:8443/", True),
        ("https://DATA.example.org./", True),
        ("https://notexample.org/", False),
        ("https://data.example.org@other.test/", False),
        ("https://other.test\\@data.example.org/", False),
        ("http://localhost:3000/", True),
        ("http://localhost:3001/", False),
    ],
)
def test_granted_hosts_match_the_host_that_the_browser_would_reach(address, is_allowed):
    assert is_granted(web_url(address), ["*.example.org", "localhost:3000"]) == is_allowed
