"""Secrets that are known by their shape. Each one here is made up."""

import json

import pytest

from pytest_agentopt.core.secrets import masked

FILLER = "Dummy2Dummy2" * 6


@pytest.mark.parametrize(
    "secret",
    [
        f"redis://:{FILLER[:12]}@cache:6379/0",
        f"mongodb+srv://app:p@{FILLER[:12]}@cluster/db",
        f"host=db password={FILLER[:12]} user=app",
        f"jdbc:oracle:thin:app/{FILLER[:12]}@db:1521/prod",
        f"app:{FILLER[:12]}@tcp(db:3306)/prod",
        f"AccountName=shop;AccountKey={FILLER}==;",
        f"auth=Bearer%20eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{FILLER[:43]}",
        f"sk-ant-api03-{FILLER}",
        f"glpat-{FILLER[:20]}",
        f"xoxb-123456789012-123456789012-{FILLER[:24]}",
        f"sk_live_{FILLER[:24]}",
        f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{FILLER[:43]}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{FILLER}\n-----END RSA PRIVATE KEY-----",
        f"Authorization: Bearer {FILLER}",
    ],
)
@pytest.mark.parametrize("written", [str, json.dumps])
def test_a_secret_is_masked_and_the_words_round_it_stay(secret, written):
    clean = masked(written(f"It failed:\n{secret} at last"))
    assert "Dummy2" not in clean
    assert ("It failed:" in clean, "at last" in clean) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111222233334444555 has shipped.",
        "Track ASIA-PACIFIC-WAREHOUSE-0042 and ASIAPACIFICWAREHOUSE0042.",
        "See https://example.test:8443/docs/a-very-long-path-to-a-page?user=a@example.test",
        "See http://shop:8080?mail=a@example.test",
        "I forgot my password: can you reset it?",
        "The id is 123e4567-e89b-12d3-a456-426614174000, in task-management-for-beginners.",
        "commit 3e88d64f1c2b4a5d6e7f8091a2b3c4d5e6f70812",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert masked(text) == text


def test_an_aws_key_id_is_masked():
    assert masked("Use AKIAIOSFODNN7EXAMPLE.") == "Use [redacted]."
