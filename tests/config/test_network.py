import re
import shutil
import ssl
import subprocess

import pytest

from sidecar.core.errors import BadInput
from tests.support.harness import load, write_config
from tests.support.oracle import FakeOracle

PROXY = "http://127.0.0.1:3128"


def proxy_for(tmp_path, url, **env):
    """Only loads the settings: nothing is sent to these addresses."""
    return load(tmp_path, url, env={"HTTPS_PROXY": PROXY, **env}).oracles["jev"].proxy


@pytest.mark.parametrize(
    ("host", "no_proxy", "expected"),
    [
        ("192.0.2.7:8443", "localhost, 192.0.2.0/24", None),
        ("192.0.2.7", "192.0.2.1/24", None),
        ("192.0.2.7", "192.0.2.128/25", PROXY),
        ("192.0.2.7", "2001:db8::/32,192.0.2.0/99", PROXY),
        ("192.0.2.7:8443", "192.0.2.7:8443", None),
        ("192.0.2.7:8443", "192.0.2.7:443", PROXY),
        ("[2001:db8::7]:8443", "2001:db8::/32", None),
        ("[2001:db8::7]", "2001:db8:0::7", None),
        ("oracle.example", "0.0.0.0/0", PROXY),
        ("oracle.example", "localhost .example", None),
        ("oracle.example", "*.example", None),
        ("oracle.example", "localhost,*", None),
        ("oracle.example", "acle.example,,", PROXY),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(host, no_proxy, expected, tmp_path):
    assert proxy_for(tmp_path, f"https://{host}", NO_PROXY=no_proxy) == expected


@pytest.mark.parametrize(
    ("proxy", "problem"),
    [
        ("socks5://me:hunter2@127.0.0.1:1080", "is a SOCKS proxy"),
        ("SOCKS5H://me:hunter2@127.0.0.1:1080", "is a SOCKS proxy"),
        ("ftp://me:hunter2@127.0.0.1", "is not valid"),
        ("me:hunter2@127.0.0.1:port", "is not valid"),
        ("http://me:hunter2@", "is not valid"),
    ],
)
def test_proxy_that_cannot_be_used_is_refused_without_its_password(proxy, problem, tmp_path):
    with pytest.raises(BadInput, match=re.escape(f"oracles.jev: https_proxy {problem}")) as refused:
        proxy_for(tmp_path, "https://oracle.example", https_proxy=proxy)
    assert "hunter2" not in str(refused.value)


def test_socks_proxy_is_no_fault_for_an_oracle_that_goes_round_it(tmp_path):
    assert proxy_for(tmp_path, "https://oracle.example", HTTPS_PROXY="socks5://127.0.0.1", NO_PROXY="example") is None


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Made as most guides say to, and so without the extensions that strict checking asks for."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    directory = tmp_path_factory.mktemp("certificates")
    (directory / "names").write_text("subjectAltName = DNS:localhost")
    for command in (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=ours -keyout ca.key -out ca.pem",
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=theirs -keyout other.key -out other.pem",
        "req -newkey rsa:2048 -nodes -subj /CN=localhost -keyout oracle.key -out oracle.csr",
        "x509 -req -in oracle.csr -CA ca.pem -CAkey ca.key -CAcreateserial -extfile names -out oracle.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture
async def port(stack, certificates):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificates / "oracle.pem", certificates / "oracle.key")
    return (await stack.enter_async_context(FakeOracle(context))).port


@pytest.mark.parametrize(
    ("host", "ca_file", "reason"),
    [
        ("localhost", "ca.pem", "applied"),
        ("localhost", "oracle.pem", "applied"),
        ("localhost", "other.pem", "unreachable"),
        ("127.0.0.1", "ca.pem", "unreachable"),
    ],
)
async def test_ca_file_is_judged_alike_on_every_python(host, ca_file, reason, start, port, certificates):
    sidecar = await start(jev={"url": f"https://{host}:{port}", "ca_file": str(certificates / ca_file)})
    assert (await sidecar.decide()).reason == reason


async def test_ssl_cert_file_is_judged_as_ca_file_is(processes, port, certificates, tmp_path):
    write_config(tmp_path, f"https://localhost:{port}")
    ran = await processes.run_beside("doctor", "--live", env={"SSL_CERT_FILE": str(certificates / "ca.pem")})
    assert ran.code == 0, ran.out
