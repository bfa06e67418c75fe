"""Names resolve from a table, and every connection goes to the test's own listener, whatever address it asks for."""

import contextlib
import gzip
import socket
import ssl
import subprocess

import pytest
import trio

from appliance.domain.errors import ConfigurationError, ToolError
from appliance.tools.web import FetchSettings, host_of
from appliance.tools.web.fetching import fetch

PUBLIC, PUBLIC_V6 = "93.184.216.34", "2606:2800:220:1::1"


def page(body=b"ok", status=200, **headers):
    fields = {"content_type": "text/plain", "content_length": len(body)} | headers
    lines = [f"HTTP/1.1 {status} X", *(f"{name.replace('_', '-')}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Web:
    def __init__(self, listener):
        # Each is given in turn, and the last one from then on. A page of None never comes.
        self.answers = [[PUBLIC]]
        self.pages = [page()]
        self.unreachable = []
        self.tls = None
        self.lookups, self.connections, self.requests = [], [], []
        self._port = listener.socket.getsockname()[1]

    async def fetch(self, url="http://site.test/", **settings):
        return await fetch(url, FetchSettings(**settings), self._resolve, self._connect)

    async def serve(self, stream):
        stream = trio.SSLStream(stream, self.tls, server_side=True, https_compatible=True) if self.tls else stream
        with contextlib.suppress(trio.BrokenResourceError):
            async with stream:
                self.requests.append((await stream.receive_some()).decode())
                await stream.send_all(take(self.pages) or await trio.sleep_forever())

    async def _resolve(self, host):
        self.lookups.append(host)
        if not self.answers:
            raise socket.gaierror(socket.EAI_NONAME, "Not known")
        return take(self.answers)

    async def _connect(self, address, port):
        self.connections.append((address, port))
        if address in self.unreachable:
            raise ConnectionRefusedError("refused")
        return await trio.open_tcp_stream("127.0.0.1", self._port)


def take(queue):
    return queue.pop(0) if len(queue) > 1 else queue[0]


@pytest.fixture
async def web(nursery):
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    web = Web(listener)
    await nursery.start(trio.serve_listeners, web.serve, [listener])
    return web


@pytest.mark.parametrize(
    ("url", "host"),
    [
        (" HTTPS://Site.Test.:8443/a?b#c", "site.test"),
        ("http://bücher.test", "xn--bcher-kva.test"),
        ("http://site.test#@other.test", "site.test"),
        ("http://[0:0::1]/", "::1"),
        *((f"http://{odd}/", "127.0.0.1") for odd in ("2130706433", "0x7f.1", "127.1", "0177.1", "[::ffff:7f00:1]")),
    ],
)
def test_a_host_has_one_spelling(url, host):
    assert host_of(url) == host


@pytest.mark.parametrize(
    "url",
    [
        *("", "site.test", "file:///a", "ftp://site.test", "http://", "http://a:b@site.test", "http://a\\@site.test"),
        *("http://site.test:0", "http://site.test:99999", "http://a b/", "http://%31.test", "http://[::1%25lo]/"),
        *("http://1.2.3.4.5/", "http://site.test/\r\nX: y", "http://site.test/\ud800", "http://a..test"),
    ],
)
def test_anything_but_a_plain_web_url_is_refused(url):
    with pytest.raises(ToolError):
        host_of(url)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"),
        *("240.0.0.1", "255.255.255.255", "192.0.0.100", "198.18.0.1", "::", "::1", "fe80::1", "fd00::1", "fec0::1"),
        *("ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::", "2001::1"),
    ],
)
async def test_an_address_that_is_not_public_is_refused_by_name_and_by_number(web, address):
    web.answers = [[PUBLIC, address]]
    for host in ("site.test", f"[{address}]" if ":" in address else address):
        with pytest.raises(ToolError, match="allow_private"):
            await web.fetch(f"http://{host}/")
    assert not web.connections


@pytest.mark.parametrize("entry", ["Site.test", "10.0.0.0/8", "10.0.0.1"])
async def test_a_private_address_can_be_allowed(web, entry):
    web.answers = [["10.0.0.1"], ["192.168.0.1"]]
    assert await web.fetch(allow_private=(entry,)) == "ok"
    with pytest.raises(ToolError, match="allow_private"):
        await web.fetch("http://other.test", allow_private=(entry,))


@pytest.mark.parametrize("entry", ["http://site.test", "site.test:80", "10.0.0.0/99", "*"])
def test_a_mistaken_exception_is_refused(entry):
    with pytest.raises(ConfigurationError):
        FetchSettings(allow_private=(entry,))


async def test_it_connects_to_the_addresses_that_it_checked(web):
    web.answers, web.unreachable = [[PUBLIC_V6, PUBLIC], ["127.0.0.1"]], [PUBLIC_V6]
    assert await web.fetch("http://site.test:81/é x?q=1#part") == "ok"
    assert (web.lookups, web.connections) == (["site.test"], [(PUBLIC_V6, 81), (PUBLIC, 81)])
    assert web.requests[0].startswith("GET /%C3%A9%20x?q=1 HTTP/1.1\r\nHost: site.test:81\r\n")


@pytest.fixture
def certificate(tmp_path, monkeypatch, require_program):
    """A server's context for site.test, which clients trust."""
    key, public = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-subj",
        "/CN=t",
        "-addext",
    ]
    command = [require_program("openssl"), *request, "subjectAltName=DNS:site.test", "-keyout", key, "-out", public]
    subprocess.run(command, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(public))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, key)
    return context


async def test_tls_is_verified_against_the_name_and_never_dropped(web, certificate):
    web.tls, web.pages = certificate, [page(), page(status=302, location="http://site.test/")]
    assert await web.fetch("https://site.test") == "ok"
    assert "not encrypted" in await web.fetch("https://site.test")
    with pytest.raises(ToolError, match="TLS failed"):
        await web.fetch("https://other.test")


async def test_a_redirect_is_followed_only_on_the_same_host(web):
    web.pages = [page(status=301, location="/b"), page(), page(status=302, location="//other.test/c")]
    assert await web.fetch() == "[Redirected to http://site.test/b]\n\nok"
    assert "redirects to http://other.test/c" in await web.fetch()
    assert set(web.lookups) == {"site.test"}


async def test_each_hop_is_checked_again(web):
    web.answers, web.pages = [[PUBLIC], ["127.0.0.1"]], [page(status=302, location="/b")]
    with pytest.raises(ToolError, match="allow_private"):
        await web.fetch()
    assert web.connections == [(PUBLIC, 80)]


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (page(status=302, location="/"), "more than 5 times"),
        (page(status=302, location="file:///a"), "not followed"),
        (page(b"Gone away", 404), "HTTP 404.\nGone away"),
        (page(content_length=99), "could not be fetched"),
        (page(content_encoding="gzip"), "could not be fetched"),
        (page(content_encoding="br"), "not asked for"),
        (b"rubbish\r\n\r\n", "could not be fetched"),
    ],
)
async def test_a_bad_answer_is_a_tool_error(web, answer, problem):
    web.pages = [answer]
    with pytest.raises(ToolError, match=problem):
        await web.fetch()


async def test_silence_and_an_unknown_name_are_tool_errors(web):
    web.pages = [None]
    with pytest.raises(ToolError, match="within"):
        await web.fetch(timeout=0.05)
    web.answers = []
    with pytest.raises(ToolError, match="cannot be resolved"):
        await web.fetch()


@pytest.mark.parametrize("compressed", [False, True])
async def test_the_size_is_bounded_also_after_decompression(web, compressed):
    body = b"a" * 900_000
    web.pages = [page(gzip.compress(body), content_encoding="gzip") if compressed else page(body)]
    assert await web.fetch(max_bytes=2000) == "a" * 2000 + "\n\n[Cut at the limit of 2,000 bytes.]"


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        (b"%PDF", "application/pdf", "[application/pdf, 4 bytes. It is not text, so it is not shown.]"),
        (b"\0\1", "text/plain", "[text/plain, 2 bytes. It is not text, so it is not shown.]"),
        (b"x = 1", "application/octet-stream", "x = 1"),
        (b'{"a": "<b>"}', "application/ld+json", '{"a": "<b>"}'),
        ("“é”".encode("cp1252"), "text/plain; charset=ISO-8859-1", "“é”"),
        ("<meta charset=gb2312>灵犀".encode("gbk"), "text/html", "灵犀"),
        ("é".encode("utf-16"), "text/plain", "é"),
        ("é".encode(), "text/plain; charset=hex", "é"),
    ],
)
async def test_text_is_decoded_and_the_rest_is_named(web, body, content_type, text):
    web.pages = [page(body, content_type=content_type)]
    assert await web.fetch() == text


async def test_html_becomes_text_with_its_links(web):
    html = b"""<title>Guide</title><style>p {}</style><script>if (a < b) hidden()</script><![odd]>
    <h2>Start</h2><p>Read   <a href="../b?x=1&amp;y">the <b>next</b> page</a>, <a href="javascript:x()">now</a>.
    <ul><li>One<li><img alt="A cat"></ul><pre>if a:\n    b</pre>
    <table><tr><th>k<th>v<tr><td>1<td>2</table>R&D"""
    web.pages = [page(html, content_type="text/html")]
    assert (await web.fetch("http://site.test/docs/a/")).split("\n\n") == [
        "Guide",
        "## Start",
        "Read [the next page](http://site.test/docs/b?x=1&y), now.\n- One\n- (image: A cat)",
        "```\nif a:\n    b\n```",
        "k | v\n1 | 2",
        "R&D",
    ]
