"""Script mode: the arguments, variables and log that AWS's training toolkit gives a script."""

import json
import shlex
import time

# The toolkit keeps these for itself; other `sagemaker_` keys become framework parameters.
_OWN_KEYS = {
    "sagemaker_program",
    "sagemaker_submit_directory",
    "sagemaker_enable_cloudwatch_metrics",
    "sagemaker_container_log_level",
    "sagemaker_job_name",
    "sagemaker_default_repository_bucket",
    "sagemaker_region",
    "sagemaker_s3_output",
}
_SWITCHES = ("mpi", "torch_distributed", "multi_worker_mirrored_strategy", "parameter_server")
_COPIED_TO_VARIABLES = (
    "hosts",
    "network_interface_name",
    "user_entry_point",
    "resource_config",
    "input_data_config",
    "output_data_dir",
    "current_host",
    "current_instance_type",
    "current_instance_group",
    "current_instance_group_hosts",
    "instance_groups",
    "instance_groups_dict",
    "distribution_instance_groups",
    "is_hetero",
    "module_name",
    "log_level",
    "framework_module",
    "input_dir",
    "input_config_dir",
    "output_dir",
    "num_cpus",
    "num_gpus",
    "num_neurons",
    "model_dir",
    "module_dir",
    "output_intermediate_dir",
)


def decode(hyperparameters: dict[str, str]) -> dict:
    """Each value as JSON if it is JSON, else as the text it is."""
    decoded = {}
    for key, text in hyperparameters.items():
        try:
            decoded[key] = json.loads(text)
        except ValueError:
            decoded[key] = text
    return decoded


def _argument(value) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in sorted(value.items()))
    return "" if value is None else str(value)


def _variable(value) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def log_line(level: str, message: str) -> str:
    stamp = time.strftime("%Y-%m-%d %H:%M:%S,000", time.gmtime())
    return f"{stamp} sagemaker-training-toolkit {level:<8} {message}"


class Launch:
    """How the toolkit starts the script on one host."""

    def __init__(self, config: dict[str, dict], job, base: str, python: str):
        self._config, self._job, self._base, self._python = config, job, base, python
        self._all = decode(config["hyperparameters.json"])
        self._user = {k: v for k, v in self._all.items() if not k.startswith("sagemaker_")}
        self.framework_parameters = {
            k: v for k, v in self._all.items() if k not in self._user and k not in _OWN_KEYS
        }
        self.program = str(self._all.get("sagemaker_program", ""))
        self.source = str(self._all.get("sagemaker_submit_directory", f"{base}/code"))
        self.switch = next(
            (it for it in _SWITCHES if self._all.get(f"sagemaker_{it}_enabled")), None
        )
        self.host = config["resourceconfig.json"]["current_host"]
        self.is_package = False  # the bundle has a setup.py
        self.arguments = [
            word
            for key, value in sorted(self._user.items())
            for word in (f"--{key}" if len(key) > 1 else f"-{key}", _argument(value))
        ]

    def _training_env(self) -> dict:
        job, base, resources = self._job, self._base, self._config["resourceconfig.json"]
        channels, hosts = self._config["inputdataconfig.json"], resources["hosts"]
        group = resources["current_group_name"]
        return {
            "additional_framework_parameters": self.framework_parameters,
            "channel_input_dirs": {name: f"{base}/input/data/{name}" for name in channels},
            "current_host": self.host,
            "current_instance_group": group,
            "current_instance_group_hosts": hosts,
            "current_instance_type": job.instance_type,
            "distribution_hosts": hosts if self.switch else [],
            "distribution_instance_groups": [group] if self.switch else [],
            "framework_module": None,
            "hosts": hosts,
            "hyperparameters": self._user,
            "input_config_dir": f"{base}/input/config",
            "input_data_config": channels,
            "input_dir": f"{base}/input",
            "instance_groups": [group],
            "instance_groups_dict": {group: resources["instance_groups"][0]},
            "is_hetero": False,
            "is_master": self.host == hosts[0],
            "is_modelparallel_enabled": None,
            "is_smddpmprun_installed": False,
            "is_smddprun_installed": False,
            "job_name": job.name,
            "log_level": self._all.get("sagemaker_container_log_level", 20),
            "master_hostname": hosts[0],
            "model_dir": f"{base}/model",
            "module_dir": self.source,
            "module_name": self.program.removesuffix(".py"),
            "network_interface_name": resources["network_interface_name"],
            "num_cpus": job.instance.vcpus,
            "num_gpus": job.instance.gpus,
            "num_neurons": 0,
            "output_data_dir": f"{base}/output/data",
            "output_dir": f"{base}/output",
            "output_intermediate_dir": f"{base}/output/intermediate",
            "resource_config": resources,
            "topology": [],
            "user_entry_point": self.program,
        }

    def variables(self) -> dict[str, str]:
        env = self._training_env()
        values = {
            **{name: env[name] for name in _COPIED_TO_VARIABLES},
            "hps": self._user,
            "framework_params": self.framework_parameters,
            "channels": sorted(env["channel_input_dirs"]),
            "training_env": env,
            "user_args": self.arguments,
            **{f"channel_{name}": path for name, path in env["channel_input_dirs"].items()},
            **{f"hp_{key}": value for key, value in self._user.items()},
        }
        variables = {f"SM_{name.upper()}": _variable(value) for name, value in values.items()}
        unprefixed = {
            "CURRENT_HOST": self.host,
            "SAGEMAKER_JOB_NAME": str(self._all.get("sagemaker_job_name", "")),
            "SAGEMAKER_REGION": str(self._all.get("sagemaker_region", self._job.region.name)),
        }
        return variables | unprefixed | self._tf_config()

    def _tf_config(self) -> dict[str, str]:
        # The hosts share one network here, so each has a port of its own.
        hosts = self._job.hosts
        index = hosts.index(self.host)
        addresses = [f"{host}:{8890 + number}" for number, host in enumerate(hosts)]
        if self.switch == "multi_worker_mirrored_strategy":
            cluster, task = {"worker": addresses}, {"type": "worker", "index": index}
        elif self.switch == "parameter_server" and len(hosts) > 1:
            # AWS's image writes the `master` role, which TensorFlow 2 rejects.
            servers = [f"{host}:{2223 + number}" for number, host in enumerate(hosts)]
            cluster = {"master": addresses[:1], "worker": addresses[1:], "ps": servers}
            task = {"type": "worker" if index else "master", "index": max(0, index - 1)}
        else:
            return {}
        return {"TF_CONFIG": json.dumps({"cluster": cluster, "environment": "cloud", "task": task})}

    def command(self) -> list[str]:
        hosts = self._job.hosts
        if self.switch == "torch_distributed":
            options = {
                "nnodes": len(hosts),
                "nproc_per_node": max(1, self._job.instance.gpus),
                "master_addr": hosts[0],
                "master_port": 7777,
                "node_rank": hosts.index(self.host),
            }
            flags = [f"--{name}={value}" for name, value in options.items()]
            launcher = [self._python, "-m", "torch.distributed.run", *flags]
            return [*launcher, self.program, *self.arguments]
        if self.is_package:
            return [self._python, "-m", self.program.removesuffix(".py"), *self.arguments]
        if self.program.endswith(".py"):
            return [self._python, self.program, *self.arguments]
        return ["/bin/sh", "-c", shlex.join([f"./{self.program}", *self.arguments])]

    def dump(self) -> str:
        """The start-up text, which repeats every hyperparameter in four forms."""
        notes = [
            log_line("INFO", f"Failed to parse hyperparameter {key} value {text} to Json.")
            + "\nReturning the value itself"
            for key, text in self._config["hyperparameters.json"].items()
            if self._all[key] is text
        ]
        return "\n".join(
            [
                *notes,
                log_line("INFO", "Invoking user script"),
                "Training Env:",
                json.dumps(self._training_env(), indent=4),
                "Environment variables:",
                *(f"{name}={value}" for name, value in self.variables().items()),
                "Invoking script with the following command:",
                " ".join(self.command()),
            ]
        )

    def failure(self, exit_code: int) -> str:
        """What goes into output/failure. It has no traceback."""
        command = " ".join(self.command())
        return (
            f'ExecuteUserScriptError:\nExitCode {exit_code}\nErrorMessage ""\nCommand "{command}"'
        )
