"""The guard and the limits. Every request ends at our loopback server, whatever its address."""

import asyncio
import datetime
import gzip
import socket
import ssl
import tracemalloc

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agent import ConfigurationError, InvalidInput, Settings, Web
from tests.web.internet import PUBLIC, Internet, article

PAGE = article("Otters", "Sea otters hold hands while they sleep, so that they do not drift.")
NOT_PUBLIC = """
127.0.0.1 127.8.8.8 0.0.0.0 10.1.2.3 172.16.0.9 192.168.1.1 169.254.7.7 100.64.0.9 192.0.0.77
198.18.0.1 224.0.0.9 240.0.0.1 :: ::1 fe80::1 fc00::1 fec0::1 ff0e::1 ::ffff:127.0.0.1 ::10.1.2.3
64:ff9b::10.1.2.3 64:ff9b:1::1 2002:a01:203::1 2001::1
"""


def text_of(result):
    assert not result.degraded
    return result.sources[0].passages[0]


def refusal(result):
    assert result.failed
    return result.degraded[0]


async def test_the_request_goes_to_the_address_that_was_checked(web, internet):
    answers = iter([[PUBLIC], ["10.1.2.3"]])
    internet.addresses["shifty.test"] = lambda: next(answers)
    assert "hold hands" in text_of(await web.fetch(internet.serve("http://shifty.test/", PAGE)))
    assert internet.dialled == [PUBLIC]


async def test_no_address_but_a_public_one_is_dialled(web, internet):
    for address in NOT_PUBLIC.split():
        literal = str(httpx.URL(scheme="http", host=address))
        internet.addresses["inside.test"] = [PUBLIC, address]
        for url in (literal, "http://inside.test/"):
            assert "not public" in refusal(await web.fetch(url)), address
    assert internet.dialled == []


async def test_the_default_transport_and_resolver_refuse_this_machine(internet):
    for host in ("127.0.0.1", "localhost"):
        result = await Web(Settings()).fetch(f"http://{host}:{internet.port}/")
        assert "not public" in refusal(result)
    assert not internet.fetched


async def test_other_spellings_of_an_address_are_judged_by_what_they_resolve_to(web, internet):
    for host in ("2130706433", "0x7f.1", "localhost"):
        internet.addresses[host] = ["127.0.0.1"]
        assert "not public" in refusal(await web.fetch(f"http://{host}/"))
    assert internet.dialled == []


async def test_the_next_address_is_tried_when_one_is_unreachable(make_web, internet):
    def reply(request):
        if request.url.host != PUBLIC:
            raise httpx.ConnectError("no route")
        return httpx.Response(200, html=PAGE)

    internet.addresses["a.test"] = ["2606:2800:220:1::1", f"64:ff9b::{PUBLIC}", PUBLIC]
    web = make_web(transport=httpx.MockTransport(reply))
    assert "hold hands" in text_of(await web.fetch("http://a.test/"))


async def test_every_redirect_is_checked(make_web, internet):
    web = make_web(web_blocked_domains="spam.test")
    internet.addresses["inside.test"] = ["10.1.2.3"]
    for location, reason in {
        "http://inside.test/": "not public",
        "//127.0.0.1/": "not public",
        "https://www.spam.test/": "blocked domain",
        "ftp://a.test/": "no valid http(s) URL",
        "http://name:word@a.test/": "user name or password",
    }.items():
        internet.dialled.clear()
        internet.serve("http://a.test/1", status=301, location="/2")
        internet.serve("http://a.test/2", status=307, location=location)
        assert reason in refusal(await web.fetch("http://a.test/1"))
        assert internet.dialled == [PUBLIC, PUBLIC]

    loop = internet.serve("http://a.test/loop", status=302, location="/loop")
    assert "more than 5 times" in refusal(await web.fetch(loop))


async def test_what_is_no_web_url_is_refused(web, internet):
    long = "http://a.test/" + "x" * 3000
    for url in ("file:///notes", "a.test", "http://", "http://a b/", "http://a.test:0x", long):
        with pytest.raises(InvalidInput, match="URL"):
            await web.fetch(url)
    assert internet.dialled == []


async def test_the_block_list_holds_however_a_domain_is_written(make_web, internet):
    web = make_web(web_blocked_domains="*.Spam.test, https://junk.test/ bücher.test")
    for host in ("spam.test", "A.b.SPAM.test.", "junk.test:8080", "xn--bcher-kva.test"):
        assert "blocked domain" in refusal(await web.fetch(f"http://{host}/"))
    assert internet.dialled == []
    assert text_of(await web.fetch(internet.serve("http://notspam.test/", PAGE)))
    with pytest.raises(ConfigurationError, match="not a domain"):
        make_web(web_blocked_domains=["a.test/only/this"])


async def test_a_certificate_is_checked_against_the_name(make_web, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=a.test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("a.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, tmp_path / "site.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(file)

    with Internet(tls=serving) as secure:
        web = make_web(transport=secure.transport(ssl.create_default_context(cafile=file)))
        assert text_of(await web.fetch(secure.serve("https://a.test/", PAGE)))
        other = secure.serve("https://b.test/", PAGE)
        assert "certificate is not valid" in refusal(await web.fetch(other))


async def test_size_is_limited_after_decompression(make_web, internet):
    web = make_web(web_max_page_bytes=100_000)
    url = internet.serve("http://a.test/", gzip.compress(PAGE.encode()), content_encoding="gzip")
    assert "hold hands" in text_of(await web.fetch(url))

    internet.serve(url, gzip.compress(bytes(30_000_000)), content_encoding="gzip")
    tracemalloc.start()
    result = await web.fetch(url)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "larger than 100,000 bytes" in refusal(result)
    assert peak < 5_000_000

    internet.serve(url, lambda: [bytes(10_000)] * 1000)
    assert "larger than 100,000 bytes" in refusal(await web.fetch(url))


async def test_time_is_limited_for_a_drip_and_for_a_look_up(make_web, internet):
    def drip():
        while not internet.closing.wait(0.02):
            yield "a"

    async def hang(host):
        await asyncio.Event().wait()

    url = internet.serve("http://a.test/", drip)
    assert "more than 0.2 s" in refusal(await make_web(web_timeout_seconds=0.2).fetch(url))
    internet.resolve = hang
    assert "more than 0.1 s" in refusal(await make_web(web_timeout_seconds=0.1).fetch(url))


async def test_an_unusable_page_is_named_with_its_cause(web, internet):
    def unknown():
        raise socket.gaierror

    cut_short = gzip.compress(PAGE.encode())[:-20]
    for reason, reply in {
        "HTTP 503": {"body": PAGE, "status": 503},
        "image/png": {"body": PAGE, "content_type": "image/png"},
        "other than gzip": {"body": PAGE, "content_encoding": "br"},
        "damaged": {"body": cut_short, "content_encoding": "gzip"},
        "connection failed": {"body": PAGE, "content_length": "9999"},
        "HTML tags": {"body": "<br>" * 100_001},
        "no text": {"body": "<html><body><script>start()</script></body></html>"},
    }.items():
        assert reason in refusal(await web.fetch(internet.serve("http://a.test/", **reply)))
    internet.addresses["a.test"] = unknown
    assert "not found" in refusal(await web.fetch("http://a.test/"))


async def test_a_page_is_decoded_as_a_browser_would(web, internet):
    for text, codec, content_type, head in [
        ("海獭睡觉时手牵着手。", "gbk", "text/html; charset=GB2312", ""),
        ("Příliš žluťoučký kůň.", "cp1250", "text/html", '<meta charset="windows-1250">'),
        ("Crème brûlée à 5 €.", "utf-16", "TEXT/HTML", ""),
    ]:
        body = article("T", text).replace("<head>", f"<head>{head}").encode(codec)
        url = internet.serve("http://a.test/", body, content_type=content_type)
        assert text_of(await web.fetch(url)) == text
    internet.serve(url, "a <b>\r\nc\rd\x00\x1b".encode("utf-8-sig"), content_type="text/plain")
    assert text_of(await web.fetch(url)) == "a <b>\nc\nd"


async def test_a_long_page_is_read_in_parts_or_by_question(make_web, internet):
    text = " ".join(f"Entry {n} is about topic{n}." for n in range(100))
    url = internet.serve("http://a.test/", text, content_type="text/plain")
    web, read, start = make_web(web_fetch_chars=500), "", 0
    while start is not None:
        result = await web.fetch(url, start=start)
        read, start = read + text_of(result), result.next_start
    assert read == text
    answer = text_of(await web.fetch(url, "What about topic77?"))
    assert "Entry 77" in answer and len(answer) <= 500
    missed = await web.fetch(url, "zebras")
    assert "no word of the question" in missed.degraded[0] and missed.next_start == 500
    with pytest.raises(InvalidInput, match="start must be"):
        await web.fetch(url, start=len(text))

    internet.serve(url, "x" * 300_007, content_type="text/plain")
    assert "last 7 characters" in (await web.fetch(url)).degraded[0]


async def test_unclosed_tags_lose_no_text(web, internet):
    url = internet.serve("http://a.test/", article("Old", "<font>line<br>" * 300, "Goodbye."))
    assert "Goodbye." in text_of(await web.fetch(url))
