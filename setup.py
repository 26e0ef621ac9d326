"""Hands the requirements, scripts and keywords in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

parser = ConfigParser()
parser.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    keywords=settings["keywords"].split(),
    install_requires=settings["requirements"].strip().splitlines(),
    extras_require={"dev": settings["dev_requirements"].strip().splitlines()},
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "nbdev": ["selfsum=selfsum._modidx:d"],
    },
)
