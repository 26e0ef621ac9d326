"""Hands the requirements, scripts and keywords in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

parser = ConfigParser()
parser.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = parser["DEFAULT"]
# Each NAME_requirements is the extra NAME. The tests cover every extra, so `dev` has them all.
extras = {
    name.removesuffix("_requirements"): lines.strip().splitlines()
    for name, lines in settings.items()
    if name.endswith("_requirements")
}
extras["dev"] = [line for lines in extras.values() for line in lines]

setup(
    keywords=settings["keywords"].split(),
    install_requires=settings["requirements"].strip().splitlines(),
    extras_require=extras,
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "nbdev": ["selfsum=selfsum._modidx:d"],
    },
)
