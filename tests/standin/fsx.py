"""FSx for Lustre: file systems, their links to S3, and what a job sees when it mounts one."""

import itertools
import posixpath
from dataclasses import dataclass, field

from .errors import AwsError, not_served
from .objects import split_uri
from .paging import page


@dataclass
class FileSystem:
    id: str
    mount_name: str
    subnet_id: str  # in the file system's zone
    other_subnet_id: str  # same VPC, another zone
    security_group_id: str
    vpc_id: str
    size_gib: int
    version: str
    deployment_type: str
    lifecycle: str
    created: float
    files: dict[str, str] = field(default_factory=dict)  # imported paths, and their S3 URIs


def _bad(message: str) -> AwsError:
    return AwsError("BadRequest", message)


def _folder(path: str) -> str:
    return path.rstrip("/") + "/"


def _overlap(one: str, other: str) -> bool:
    return _folder(one).startswith(_folder(other)) or _folder(other).startswith(_folder(one))


class Fsx:
    def __init__(self, region):
        self._region, self._aws = region, region.aws
        self.file_systems: dict[str, FileSystem] = {}
        self.fail_next_association: str | None = None  # the message to fail with
        self.fail_next_task: str | None = None
        self._associations: dict[str, dict] = {}
        self._older_objects: dict[str, set[str]] = {}  # by association: there before it was
        self._tasks: dict[str, dict] = {}
        self._tokens: dict[str, tuple[dict, dict]] = {}
        self._numbers = itertools.count(1)

    def plant(
        self,
        *,
        size_gib: int = 1200,
        version: str = "2.15",
        deployment_type: str = "SCRATCH_2",
        lifecycle: str = "AVAILABLE",
        file_system_id: str | None = None,
    ) -> FileSystem:
        """Add a file system, in a new VPC that has two subnets and a security group."""
        step = 3600 if deployment_type == "SCRATCH_1" else 2400
        if size_gib not in (1200, 2400) and size_gib % step:
            raise ValueError(f"{size_gib} GiB is not 1200, 2400 or a multiple of {step}")
        with self._aws.timeline as timeline:
            ec2 = self._ec2()
            vpc = ec2.create_vpc("10.0.0.0/16")
            near, far = (
                ec2.create_subnet(vpc.id, cidr, availability_zone=self._region.name + zone)
                for cidr, zone in (("10.0.1.0/24", "a"), ("10.0.2.0/24", "b"))
            )
            number = next(self._numbers)
            system = FileSystem(
                id=file_system_id or f"fs-{number:017x}",
                mount_name=f"mnt{number:05d}",
                subnet_id=near.id,
                other_subnet_id=far.id,
                security_group_id=ec2.create_security_group("lustre", "Lustre", vpc_id=vpc.id).id,
                vpc_id=vpc.id,
                size_gib=size_gib,
                version=version,
                deployment_type=deployment_type,
                lifecycle=lifecycle,
                created=timeline.now,
            )
            self.file_systems[system.id] = system
            return system

    def _ec2(self):
        return self._aws.moto.backend("ec2", self._region.name)

    def _system(self, file_system_id: str) -> FileSystem:
        if file_system_id not in self.file_systems:
            raise AwsError("FileSystemNotFound", f"File system '{file_system_id}' does not exist.")
        return self.file_systems[file_system_id]

    def _available_system(self, params: dict) -> FileSystem:
        system = self._system(params["FileSystemId"])
        if system.lifecycle != "AVAILABLE":
            raise _bad(f"File system {system.id} is {system.lifecycle}, not AVAILABLE.")
        return system

    def _links(self, system: FileSystem, lifecycle: str | None = None) -> list[dict]:
        return [
            link
            for link in self._associations.values()
            if link["FileSystemId"] == system.id and lifecycle in (None, link["Lifecycle"])
        ]

    def _linked_files(self, link: dict) -> dict[str, str]:
        prefix = _folder(link["DataRepositoryPath"])
        return {
            _folder(link["FileSystemPath"]) + uri.removeprefix(prefix): uri
            for uri in self._aws.objects.list(prefix)
            if not uri.endswith("/")
        }

    def visible_files(self, source: dict) -> dict[str, str]:
        """The S3 URI of each file under a channel's DirectoryPath, by relative name."""
        system = self.file_systems[source["FileSystemId"]]
        files = dict(system.files)
        for link in self._links(system, "AVAILABLE"):
            if "NEW" in link.get("S3", {}).get("AutoImportPolicy", {}).get("Events", []):
                older = self._older_objects[link["AssociationId"]]
                files |= {k: uri for k, uri in self._linked_files(link).items() if uri not in older}
        path = posixpath.normpath(source["DirectoryPath"]).removeprefix(f"/{system.mount_name}")
        start = _folder(path)
        return {k.removeprefix(start): uri for k, uri in files.items() if k.startswith(start)}

    def mount_failure(self, request: dict) -> str | None:
        """The FailureReason of a job that cannot mount one of its channels."""
        for channel in request.get("InputDataConfig", []):
            source = channel["DataSource"].get("FileSystemDataSource")
            if source and (cause := self._mount_problem(source, request["VpcConfig"])):
                return f"ClientError: Unable to mount file system {source['FileSystemId']}: {cause}"
        return None

    def _mount_problem(self, source: dict, vpc: dict) -> str | None:
        system, path = self.file_systems[source["FileSystemId"]], source["DirectoryPath"]
        zones = self._ec2().subnets
        near = next(subnets for subnets in zones.values() if system.subnet_id in subnets)
        if system.lifecycle != "AVAILABLE":
            return f"it is {system.lifecycle}."
        # SageMaker may pick any subnet that it is given, so each must do.
        if not all(it in near and near[it].vpc_id == system.vpc_id for it in vpc["Subnets"]):
            return "the job's subnet is not in the file system's VPC and Availability Zone."
        if path.split("/")[1] != system.mount_name:
            return f"the directory path {path} does not start with the mount name."
        roots = [
            _folder(f"/{system.mount_name}{it['FileSystemPath']}") for it in self._links(system)
        ]
        exists = _folder(path) in [f"/{system.mount_name}/", *roots]
        if not exists and not self.visible_files(source):
            return f"{path}: No such file or directory."
        return None

    def api_describe_file_systems(self, params: dict) -> dict:
        ids = params.get("FileSystemIds") or self.file_systems
        systems = [self._describe(self._system(it)) for it in ids]
        return _paged("FileSystems", systems, "FileSystemId", params)

    def _describe(self, system: FileSystem) -> dict:
        lustre = {"DeploymentType": system.deployment_type, "MountName": system.mount_name}
        if system.deployment_type.startswith("PERSISTENT"):
            lustre["PerUnitStorageThroughput"] = 125 if system.deployment_type[-1] == "2" else 50
        return {
            "OwnerId": self._aws.account,
            "CreationTime": system.created,
            "FileSystemId": system.id,
            "FileSystemType": "LUSTRE",
            "FileSystemTypeVersion": system.version,
            "Lifecycle": system.lifecycle,
            "StorageCapacity": system.size_gib,
            "StorageType": "SSD",
            "VpcId": system.vpc_id,
            "SubnetIds": [system.subnet_id],
            "DNSName": f"{system.id}.fsx.{self._region.name}.invalid",
            "ResourceARN": self._region.arn("fsx", f"file-system/{system.id}"),
            "LustreConfiguration": lustre,
        }

    def _once(self, params: dict, create) -> dict:
        """Create, or repeat the answer that this ClientRequestToken got before."""
        token = params.pop("ClientRequestToken", None)
        if token not in self._tokens or token is None:
            self._tokens[token] = (params, create(params))
        first_params, created = self._tokens[token]
        if params != first_params:
            raise AwsError("IncompatibleParameterError", "The token was used for another request.")
        return created

    def api_create_data_repository_association(self, params: dict) -> dict:
        return {"Association": self._once(params, self._associate)}

    def _associate(self, params: dict) -> dict:
        system = self._available_system(params)
        if system.deployment_type == "SCRATCH_1" or system.version == "2.10":
            raise AwsError(
                "UnsupportedOperation",
                "Data repository associations need Lustre 2.12 or 2.15, and not SCRATCH_1.",
            )
        if not params.get("FileSystemPath", "").startswith("/"):
            raise _bad("FileSystemPath must begin with a forward slash.")
        uri = params["DataRepositoryPath"]
        if not uri.startswith("s3://") or not self._aws.objects.region_of(split_uri(uri)[0]):
            raise _bad(f"Amazon FSx is unable to validate access to the S3 bucket of {uri}.")
        for other, side in itertools.product(
            self._links(system), ("FileSystemPath", "DataRepositoryPath")
        ):
            if _overlap(params[side], other[side]):
                raise _bad(f"{side} {params[side]} overlaps that of {other['AssociationId']}.")
        if len(self._links(system)) >= 8:
            raise AwsError("ServiceLimitExceeded", "A file system can have 8 associations.")
        link_id = f"dra-{next(self._numbers):017x}"
        link = self._associations[link_id] = {
            "BatchImportMetaDataOnCreate": False,
            **params,
            "AssociationId": link_id,
            "ResourceARN": self._region.arn("fsx", f"association/{system.id}/{link_id}"),
            "Lifecycle": "CREATING",
            "CreationTime": self._aws.timeline.now,
        }
        failure, self.fail_next_association = self.fail_next_association, None

        def finish():
            if link["Lifecycle"] != "CREATING":
                return
            self._older_objects[link_id] = set(self._linked_files(link).values())
            if failure:
                link.update(Lifecycle="FAILED", FailureDetails={"Message": failure})
                return
            link["Lifecycle"] = "AVAILABLE"
            if link["BatchImportMetaDataOnCreate"]:
                system.files |= self._linked_files(link)

        self._aws.timeline.after(self._aws.delays.fsx_association_s, finish)
        return link

    def api_describe_data_repository_associations(self, params: dict) -> dict:
        ids = params.get("AssociationIds") or self._associations
        links = [self._association(it) for it in ids]
        return _paged("Associations", links, "AssociationId", params)

    def _association(self, link_id: str) -> dict:
        if link_id not in self._associations:
            raise AwsError("DataRepositoryAssociationNotFound", f"{link_id} does not exist.")
        return self._associations[link_id]

    def api_delete_data_repository_association(self, params: dict) -> dict:
        link = self._association(params["AssociationId"])
        link["Lifecycle"] = "DELETING"
        if params.get("DeleteDataInFileSystem"):
            system, start = self._system(link["FileSystemId"]), _folder(link["FileSystemPath"])
            system.files = {k: uri for k, uri in system.files.items() if not k.startswith(start)}
        self._aws.timeline.after(
            self._aws.delays.fsx_association_s,
            lambda: self._associations.pop(link["AssociationId"], None),
        )
        return params | {"Lifecycle": "DELETING"}

    def api_create_data_repository_task(self, params: dict) -> dict:
        return {"DataRepositoryTask": self._once(params, self._start_task)}

    def _start_task(self, params: dict) -> dict:
        system = self._available_system(params)
        if params["Type"] != "IMPORT_METADATA_FROM_REPOSITORY":
            raise not_served(f"tasks of type {params['Type']}")
        if params["Report"]["Enabled"] and not {"Path", "Format", "Scope"} <= set(params["Report"]):
            raise _bad("An enabled report needs Path, Format and Scope.")
        links, paths = self._links(system, "AVAILABLE"), params.get("Paths", [])
        if not links:
            raise _bad(f"File system {system.id} has no AVAILABLE data repository association.")
        for path in paths:
            if not any(_folder(path).startswith(_folder(it["DataRepositoryPath"])) for it in links):
                raise _bad(f"The import path {path} is not an S3 path in a linked repository.")
        if any(
            it["FileSystemId"] == system.id and "EndTime" not in it for it in self._tasks.values()
        ):
            raise AwsError("DataRepositoryTaskExecuting", "Another task is executing.")
        timeline, task_id = self._aws.timeline, f"task-{next(self._numbers):017x}"
        task = self._tasks[task_id] = params | {
            "TaskId": task_id,
            "Lifecycle": "PENDING",
            "CreationTime": timeline.now,
        }
        failure, self.fail_next_task = self.fail_next_task, None

        def finish():
            files = {
                name: uri
                for link in links
                for name, uri in self._linked_files(link).items()
                if uri.startswith(tuple(paths) or "")
            }
            failed = len(files) if failure else 0
            task["EndTime"], task["Lifecycle"] = timeline.now, "FAILED" if failure else "SUCCEEDED"
            task["Status"] = {
                "TotalCount": len(files),
                "SucceededCount": len(files) - failed,
                "FailedCount": failed,
            }
            if failure:
                task["FailureDetails"] = {"Message": failure}
            else:
                system.files |= files

        timeline.after(0, lambda: task.update(Lifecycle="EXECUTING", StartTime=timeline.now))
        timeline.after(self._aws.delays.fsx_task_s, finish)
        return task

    def api_describe_data_repository_tasks(self, params: dict) -> dict:
        ids = params.get("TaskIds") or self._tasks
        if missing := [it for it in ids if it not in self._tasks]:
            raise AwsError("DataRepositoryTaskNotFound", f"{missing[0]} does not exist.")
        return _paged("DataRepositoryTasks", [self._tasks[it] for it in ids], "TaskId", params)


def _paged(name: str, items: list[dict], id_field: str, params: dict) -> dict:
    fields = {"file-system-id": "FileSystemId", "task-lifecycle": "Lifecycle"}
    for test in params.get("Filters", []):
        if test["Name"] not in fields:
            raise not_served(f"the filter {test['Name']}")
        items = [item for item in items if item[fields[test["Name"]]] in test["Values"]]
    size, token = params.get("MaxResults", 25), params.get("NextToken")
    items, token = page(items, lambda item: (item[id_field],), size, token)
    return {name: items, "NextToken": token}
