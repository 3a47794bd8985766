from ci_service.cli.main import app

app(prog_name="dynwf")
