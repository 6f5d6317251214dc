"""What a deployed server refuses to start without, and tokens from an identity provider."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.testclient import TestClient

from agent import ConfigurationError, Settings, build_agent
from agent.desk.rule_model import RuleBasedModel
from agent.server import serve
from tests.server.dev_server import SECRET, bearer
from tests.support.models import FunctionModel
from tests.support.servers import free_port


@pytest.fixture
def under_dev(monkeypatch):
    monkeypatch.setenv("LANGSMITH_LANGGRAPH_API_VARIANT", "local_dev")
    monkeypatch.setenv("LANGGRAPH_AUTH", '{"path": "./server.py:auth"}')


def served(**settings):
    return serve(build_agent(FunctionModel(), settings=Settings(**settings)))


def test_a_deployed_server_names_all_that_it_lacks():
    with pytest.raises(ConfigurationError) as refusal:
        serve(build_agent(RuleBasedModel()))
    for setting in ("TURNKEEP_DATABASE_URL", "TURNKEEP_MODEL", "TURNKEEP_JWT_SECRET"):
        assert setting in str(refusal.value)


def test_a_deployed_server_needs_its_auth_hook_and_reports_a_dead_database(monkeypatch):
    settings = {"database_url": f"postgresql://127.0.0.1:{free_port()}/x", "jwt_secret": SECRET}
    with pytest.raises(ConfigurationError, match='"auth" in langgraph'):
        served(**settings)
    monkeypatch.setenv("LANGGRAPH_AUTH", '{"path": "./server.py:auth"}')
    health = TestClient(served(**settings).app).get("/turnkeep/health", headers=bearer("bob"))
    assert (health.status_code, health.json()["status"]) == (503, "down")


def test_a_graph_under_another_name_must_be_named(under_dev, monkeypatch):
    monkeypatch.setenv("LANGSERVE_GRAPHS", '{"support": "./server.py:graph"}')
    with pytest.raises(ConfigurationError, match="graph_id"):
        served()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"jwt_secret": "short"}, "jwt_secret"),
        ({"jwks_url": "https://id.test/keys"}, "needs jwt_audience"),
        ({"jwks_url": "http://id.test/keys", "jwt_audience": "us"}, "https"),
        ({"jwks_url": "https://id.test/keys", "jwt_secret": SECRET}, "not both"),
        ({"user_rate_limit": "often"}, "user_rate_limit"),
    ],
)
def test_bad_settings_stop_the_start(under_dev, settings, fault):
    with pytest.raises(ConfigurationError, match=fault):
        served(**settings)


def test_tokens_are_checked_against_published_keys(under_dev):
    key, strangers = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    published = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}

    class Keys(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"keys": [published]}).encode())

    def status(client, signer=key, algorithm="ES256", **changed):
        claims = {
            "sub": "o",
            "exp": time.time() + 60,
            "aud": "us",
            "iss": "id",
            "scope": "operator",
        }
        token = jwt.encode(claims | changed, signer, algorithm, {"kid": "1"})
        headers = {"Authorization": f"Bearer {token}"}
        return client.get("/turnkeep/threads?user_id=someone", headers=headers).status_code

    with HTTPServer(("127.0.0.1", 0), Keys) as provider:
        threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
        settings = {"jwks_url": f"http://127.0.0.1:{provider.server_port}", "jwt_audience": "us"}
        settings |= {"jwt_issuer": "id", "jwt_permissions_claim": "scope"}
        client = TestClient(served(**settings).app)
        assert status(client) == status(client, scope="read operator") == 200
        assert status(client, scope="cooperator") == 403
        assert status(client, aud="them") == status(client, iss="other") == 401
        assert status(client, strangers) == status(client, SECRET, "HS256") == 401
        provider.shutdown()
    assert status(TestClient(served(**settings).app)) == 503
