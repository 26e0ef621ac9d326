import socket
from unittest.mock import Mock

import pytest
from playwright.sync_api import expect

from selfsum.apps.launch import launch
from selfsum.errors import SelfsumError

pytest_plugins = ["browser"]

PAGE = """
import streamlit as st
import selfsum
from . import GREETING

def page(name):
    st.text(f"{GREETING} {name}")
    st.text(selfsum.__file__)
    for option in ("server.address", "server.allowedHosts", "server.fileWatcherType", "browser.gatherUsageStats"):
        st.text(st.get_option(option))
"""
SERVE = "import sys, selfsum.apps.launch as apps; apps.launch('demo.hello', sys.argv[1], port=int(sys.argv[-1]))"


def test_a_module_with_relative_imports_is_served_privately(open_page, start_app, installed, folder):
    (folder / "demo").mkdir()
    (folder / "demo/__init__.py").write_text("GREETING = 'Hello'")
    (folder / "demo/hello.py").write_text(PAGE)
    name = 'Dvořák\'s "run" \\n'
    page = open_page(start_app(name, code=SERVE).url)
    options = ["127.0.0.1", "('127.0.0.1', 'localhost')", "none", "False"]
    expect(page.get_by_test_id("stText")).to_have_text([f"Hello {name}", f"{installed}/selfsum/__init__.py", *options])


def test_a_foreign_origin_is_refused_without_asking_for_this_machines_address(monkeypatch):
    from streamlit import net_util
    from streamlit.web import cli
    from streamlit.web.server.server_util import is_url_from_allowed_origins

    lookup, allowed = Mock(), []
    monkeypatch.setattr(net_util, "get_external_ip", lookup)
    monkeypatch.setattr(net_util, "get_internal_ip", lookup)
    monkeypatch.setattr(cli, "main", lambda *_, **__: allowed.append(is_url_from_allowed_origins("http://other.test")))
    launch("demo.hello", port=0)
    assert allowed == [False]
    lookup.assert_not_called()


def test_a_taken_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SelfsumError, match=r"in use.*--port"):
        launch("demo.hello", port=taken.getsockname()[1])
