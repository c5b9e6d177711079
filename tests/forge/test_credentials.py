"""A key goes only to the server that it is for, and no credential is stored."""

import base64
import json
import tarfile

import pytest
import yaml

import sofake
from sofake.models.services.client import PaidService
from support.builds import build
from support.pictures import cheap_recipe, photo_folder
from support.servers.services import openai_error
from support.workspaces import rows_of

# No pattern would take this for a key, so only its place tells that it is one.
SECRET = "plantedsecret"
ACCOUNT = ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "HF_TOKEN", "CLOUD_KEY")


@pytest.fixture
def account(monkeypatch):
    for name in ACCOUNT:
        monkeypatch.setenv(name, f"{SECRET}-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {SECRET}-gateway\nauthorization: Bearer {SECRET}-custom")
    monkeypatch.setenv("SOFAKE_ENDPOINT_KEYS", f"https://mine.invalid={SECRET}-mine http://127.0.0.1={SECRET}-port")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def files_with_secret(workspace):
    """Parquet is compressed, so its rows are read too."""
    files = [path for path in workspace.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    return files + [row.id for row in rows_of(workspace) if SECRET in repr(row)]


@pytest.mark.parametrize("key_env", [{}, {"key_env": "CLOUD_KEY"}, {"key_env": "OPENAI_API_KEY"}], ids=str)
def test_a_strangers_recipe_gets_no_key(coco, services, account, tmp_path, key_env):
    server = {"model": "m", "base_url": f"{services.url}/v1"} | key_env
    generators = [
        {"name": "a", "backend": "openai"} | server,
        {"name": "b", "backend": "inference"} | server,
        {"name": "c", "backend": "inference", "model": services.url} | key_env,
        {"name": "d", "backend": "inference", "model": "a/b", "options": {"model": services.url}} | key_env,
    ]
    rows = build(coco, tmp_path, rows={"full_synthetic": 4}, generators=generators, describer=server, teacher=server)
    assert {row.generator for row in rows} == {None, *"abcd"}
    assert SECRET not in services.heard


def test_detect_sends_a_key_only_where_the_user_names_the_server(services, account, tmp_path, monkeypatch):
    def detect():
        services.heard = ""
        list(sofake.detect(tmp_path / "0.jpg", model="m", endpoint=f"{services.url}/v1"))
        return services.heard

    photo_folder(tmp_path, 1)
    assert "/chat/completions" in detect()
    assert SECRET not in services.heard
    monkeypatch.setenv("SOFAKE_ENDPOINT_KEYS", f"https://mine.invalid={SECRET} {services.url}/v1=named==")
    assert "Bearer named==" in detect()
    assert SECRET not in services.heard
    monkeypatch.delenv("SOFAKE_ENDPOINT_KEYS")
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    monkeypatch.setenv("OPENAI_BASE_URL", services.url)
    assert f"Bearer {SECRET}-OPENAI_API_KEY" in detect()
    assert f"{SECRET}-OPENAI_ORG_ID" in services.heard


@pytest.mark.parametrize(
    ("address", "key_env", "sent"),
    [
        (None, "OPENAI_API_KEY", "OPENAI_API_KEY"),
        (None, "CLOUD_KEY", "CLOUD_KEY"),
        ("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_API_KEY"),
        ("https://eu.api.openai.com/v1", "CLOUD_KEY", "CLOUD_KEY"),
        ("https://router.huggingface.co/v1", "OPENAI_API_KEY", "HF_TOKEN"),
        ("https://MINE.invalid:443/v1", "OPENAI_API_KEY", "mine"),
        ("http://mine.invalid/v1", "OPENAI_API_KEY", None),
        ("http://api.openai.com/v1", "OPENAI_API_KEY", None),
        ("https://api.openai.com.other.invalid/v1", "OPENAI_API_KEY", None),
        ("https://api.openai.com@other.invalid/v1", "OPENAI_API_KEY", None),
        ("https://theirs.endpoints.huggingface.cloud", "HF_TOKEN", None),
    ],
)
def test_which_key_an_address_would_get(account, address, key_env, sent):
    assert PaidService(address, key_env).key == (sent and f"{SECRET}-{sent}")


def test_a_server_that_wants_a_key_is_answered_with_how_to_give_one(coco, services, account, tmp_path, monkeypatch):
    services.trouble = lambda request: openai_error(401, "invalid_api_key", "No key")
    generators = [{"name": "a", "backend": "openai", "model": "m", "base_url": f"{services.url}/v1"}]
    with pytest.raises(sofake.SofakeError, match=f"set SOFAKE_ENDPOINT_KEYS={services.url}=KEY"):
        build(coco, tmp_path, generators=generators)
    monkeypatch.setenv("SOFAKE_ENDPOINT_KEYS", SECRET)
    with pytest.raises(sofake.SofakeError, match="should hold ADDRESS=KEY") as error:
        build(coco, tmp_path, generators=generators)
    assert SECRET not in str(error.value)


def with_credentials(coco, services, secret):
    signed_in = services.url.replace("://", f"://me:{secret}-password@")
    options = {"extra_headers": {"X-Team": f"{secret}-header"}, "extra_query": {"api_key": f"{secret}-query"}}
    openai = {"name": "a", "backend": "openai", "model": "m", "base_url": f"{signed_in}/v1", "options": options}
    inference = {"name": "b", "backend": "inference", "model": f"{services.url}/?code={secret}-link"}
    own = {"name": "c", "backend": "support.builds:paint_for_a_key", "options": {"api_key": secret, "bits": 3}}
    chat = {"model": "m", "base_url": f"{signed_in}/v1"}
    makers = {"generators": [openai, inference, own], "editors": [openai, own], "describer": chat, "teacher": chat}
    return coco | makers | {"rows": {"full_synthetic": 3, "tampered": 2}, "shard_size": 1, "webdataset": True}


def test_a_recipes_credentials_reach_its_generators_and_are_stored_nowhere(coco, services, cli, tmp_path, caplog):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(with_credentials(coco, services, SECRET)))
    shown = [cli("build", "recipe.yaml", "--out", "out", *flags) for flags in (["--dry-run"], ["--no-audit", "--json"])]
    for sent in ("header", "query", "link"):
        assert f"{SECRET}-{sent}" in services.heard
    assert f"Basic {base64.b64encode(f'me:{SECRET}-password'.encode()).decode()}" in services.keys
    assert {str(row.provenance["options"]) for row in rows_of(tmp_path / "out") if row.generator == "c"} == {
        "{'bits': 3}"
    }
    assert files_with_secret(tmp_path / "out") == []
    assert SECRET not in f"{shown} {caplog.text}"


def test_new_credentials_neither_stop_a_resume_nor_cost_a_request(coco, services, tmp_path):
    build(with_credentials(coco, services, SECRET), tmp_path / "whole")
    needed, services.answered = services.answered, 0
    with pytest.raises(sofake.SofakeError, match="The cap"):
        build(with_credentials(coco, services, SECRET), tmp_path / "out", max_requests=needed - 2)
    assert list(tmp_path.glob("out/runs/data/set/unfinished/test-*.done.json"))
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.glob("out/**/*.*") if path.is_file())
    rows = build(with_credentials(coco, services, f"{SECRET}2"), tmp_path / "out")
    assert build(with_credentials(coco, services, f"{SECRET}3"), tmp_path / "out") == rows
    assert services.answered == needed


def test_another_path_among_the_options_is_another_recipe(coco, tmp_path):
    def painter(weights):
        return [{"name": "a", "backend": "support.builds:paint", "options": {"weights": weights}}]

    assert build(coco, tmp_path, generators=painter("/models/first/best.pt"))[0].provenance["options"] == {
        "weights": "best.pt"
    }
    with pytest.raises(sofake.SofakeError, match="--replace"):
        build(coco, tmp_path, generators=painter("/models/second/best.pt"))


@pytest.mark.parametrize("maker", range(3), ids=["openai", "inference", "function"])
def test_an_error_that_repeats_a_credential_is_shown_without_it(coco, services, tmp_path, maker):
    recipe = with_credentials(coco, services, SECRET) | {"describer": None, "teacher": None, "editors": []}
    generator = recipe["generators"][maker]
    if maker == 2:
        generator["options"]["api_key"] = f"expired-{SECRET}"
    services.trouble = lambda request: openai_error(403, "no", f"Not for {request.path} or {request.headers['X-Team']}")
    with pytest.raises(sofake.SofakeError, match="Not for") as error:
        build(recipe, tmp_path, generators=[generator])
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("kind", ["manifest", "coco", "webdataset"])
def test_a_signed_link_is_stored_without_its_signature(coco, tmp_path, kind, caplog):
    link = f"https://cdn.invalid/a.jpg?id=7&X-Amz-Signature={SECRET}"
    source = coco["sources"][0]
    if kind == "coco":
        instances = json.loads((tmp_path / "instances.json").read_text())
        instances["images"] = [image | {"flickr_url": link} for image in instances["images"]]
        (tmp_path / "instances.json").write_text(json.dumps(instances))
    elif kind == "manifest":
        (tmp_path / "posts.csv").write_text(f"path,url,post_id\nphotos/0.jpg,{link},{link}\n{link},{link},2\n")
        source = {"kind": kind, "path": str(tmp_path / "posts.csv")}
    else:
        (tmp_path / "0.json").write_text(json.dumps({"url": link}))
        with tarfile.open(tmp_path / "0.tar", "w") as archive:
            archive.add(tmp_path / "photos/0.jpg", "0.jpg")
            archive.add(tmp_path / "0.json", "0.json")
        source = {"kind": kind, "path": str(tmp_path / "0.tar")}
    rows = build(cheap_recipe(None, sources=[source], editors=[], splits={"test": 1}), tmp_path / "out")
    assert {row.provenance["url"] for row in rows} == {"https://cdn.invalid/a.jpg?id=7"}
    assert files_with_secret(tmp_path / "out") == []
    assert SECRET not in caplog.text


@pytest.mark.parametrize("kind", ["coco", "hub"])
def test_no_row_says_where_its_photograph_lay(coco, tmp_path, kind):
    instances = json.loads((tmp_path / "instances.json").read_text())
    for image in instances["images"]:
        image["file_name"] = str(tmp_path / "photos" / image["file_name"])
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    source = coco["sources"][0] if kind == "coco" else {"kind": "hub", "path": str(tmp_path / "photos")}
    rows = build(cheap_recipe(None, sources=[source], editors=[]), tmp_path / "out")
    assert len(rows) == 3
    assert str(tmp_path) not in repr(rows)
