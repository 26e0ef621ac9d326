"""Hands the requirements, scripts and keywords in settings.ini to setuptools, and puts the notebooks in the wheel."""

from configparser import ConfigParser
from pathlib import Path
from shutil import copytree, ignore_patterns

from setuptools import setup
from setuptools.command.build_py import build_py


class WithNotebooks(build_py):
    def run(self):
        super().run()
        if not self.editable_mode:
            copytree("nbs", Path(self.build_lib, "selfsum", "nbs"), ignore=ignore_patterns(".*"), dirs_exist_ok=True)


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
    cmdclass={"build_py": WithNotebooks},
    keywords=settings["keywords"].split(),
    install_requires=settings["requirements"].strip().splitlines(),
    extras_require=extras,
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "nbdev": ["selfsum=selfsum._modidx:d"],
    },
)
