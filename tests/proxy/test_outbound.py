"""The way from the proxy to an upstream: TLS, and a company's own proxy."""

import os

import pytest

from glassloop._proxy.routing import Upstream
from tests.support.loopback import Loopback, free_port, new_certificate
from tests.support.proxy import QUESTION, ProxyProcess

VIA = "http://127.0.0.1:3128"


@pytest.mark.parametrize(
    ("variables", "via"),
    [
        ({"HTTPS_PROXY": "127.0.0.1:3128"}, VIA),
        ({"ALL_PROXY": VIA}, VIA),
        ({"HTTP_PROXY": VIA}, None),
        ({"ALL_PROXY": VIA, "NO_PROXY": "other.example,192.0.2.0/24"}, None),
    ],
)
def test_the_companys_proxy_is_chosen_as_clients_choose_it(monkeypatch, variables, via):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Upstream.at("https://192.0.2.7/v1").via == via


def ask(machine, sink, url, **variables):
    (machine.directory / "glassloop.toml").write_text(f'[proxy.upstreams]\nmodel = "{url}"')
    machine.environment |= variables | {"GLASSLOOP_OTLP_ENDPOINT": sink.url}
    with ProxyProcess(machine) as proxy:
        return proxy.http.post("/model/v1/chat/completions", json=QUESTION)


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE"])
def test_an_upstreams_certificate_is_checked_against_the_named_authority(machine, sink, model, tmp_path, variable):
    key, certificate = new_certificate(tmp_path)
    model.use_tls(key, certificate)
    refused = ask(machine, sink, model.url)
    assert (refused.status_code, "SSL_CERT_FILE" in refused.text, model.received) == (502, True, [])
    assert ask(machine, sink, model.url, **{variable: str(certificate)}).json()["choices"]


class RefusingProxy(Loopback):
    def __init__(self):
        super().__init__()
        self._server.RequestHandlerClass.do_CONNECT = lambda http: http.reply(407)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("http://ann:secret@127.0.0.1:{port}", "answered 407"),
        ("http://ann:secret@127.0.0.1:{closed}", "cannot be reached"),
        ("socks5h://ann:secret@127.0.0.1:{port}", "SOCKS cannot be used"),
    ],
)
def test_an_error_names_the_companys_proxy_and_not_its_password(machine, sink, address, cause):
    with RefusingProxy() as company:
        via = address.format(port=company.port, closed=free_port())
        response = ask(machine, sink, "https://127.0.0.2:1", HTTPS_PROXY=via, NO_PROXY="", no_proxy="")
    assert (response.status_code, "secret" in response.text) == (502, False)
    assert "HTTPS_PROXY" in response.text
    assert cause in response.text
