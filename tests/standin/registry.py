"""SageMaker Model Registry: groups and their numbered versions."""

from .errors import invalid, not_served
from .objects import split_uri
from .paging import in_period, page

_SUMMARY_FIELDS = (
    "ModelPackageGroupName",
    "ModelPackageVersion",
    "ModelPackageArn",
    "ModelPackageDescription",
    "CreationTime",
    "ModelPackageStatus",
    "ModelApprovalStatus",
)


class Registry:
    def __init__(self, region):
        self._region, self._aws = region, region.aws
        self._groups: dict[str, dict] = {}
        self._last_versions: dict[str, int] = {}
        self._packages: dict[str, dict] = {}  # by ARN
        self._tokens: dict[str, tuple[dict, str]] = {}

    def _group(self, name_or_arn: str) -> dict:
        name = name_or_arn.rpartition("/")[2].lower()
        if name not in self._groups:
            arn = self._region.arn("sagemaker", f"model-package-group/{name}")
            raise invalid(f"ModelPackageGroup {arn} does not exist.")
        return self._groups[name]

    def _package(self, arn: str) -> dict:
        if arn not in self._packages:
            raise invalid(f"ModelPackage {arn} does not exist.")
        return self._packages[arn]

    def api_create_model_package_group(self, params: dict) -> dict:
        name = params["ModelPackageGroupName"].lower()
        arn = self._region.arn("sagemaker", f"model-package-group/{name}")
        if name in self._groups:
            raise invalid(f"Model Package Group already exists: {arn}")
        self._region.tags[arn] = params.pop("Tags", [])
        self._groups[name] = params | {
            "ModelPackageGroupArn": arn,
            "CreationTime": self._aws.timeline.now,
            "ModelPackageGroupStatus": "Completed",
        }
        return {"ModelPackageGroupArn": arn}

    def api_describe_model_package_group(self, params: dict) -> dict:
        return self._group(params["ModelPackageGroupName"]) | {"CreatedBy": {}}

    def api_list_model_package_groups(self, params: dict) -> dict:
        groups, token = _listed(self._groups.values(), params)
        return {"ModelPackageGroupSummaryList": groups, "NextToken": token}

    def api_delete_model_package_group(self, params: dict) -> dict:
        name = self._group(params["ModelPackageGroupName"])["ModelPackageGroupName"]
        if any(it["ModelPackageGroupName"] == name for it in self._packages.values()):
            raise invalid(f"Model Package Group {name} still contains Model Packages.")
        del self._groups[name.lower()]
        return {}

    def api_create_model_package(self, params: dict) -> dict:
        token = params.pop("ClientToken", None)
        if token in self._tokens:
            first_params, arn = self._tokens[token]
            if params != first_params:
                raise invalid("The ClientToken was already used with different parameters.")
            return {"ModelPackageArn": arn}
        if "ModelPackageGroupName" not in params:
            raise not_served("model packages outside a group")
        if "ModelPackageName" in params:
            raise invalid("Specify only one of ModelPackageName and ModelPackageGroupName.")
        if params.get("Tags"):
            raise invalid(
                "Tags are not supported in Model Package versions. "
                "Please add them to the Model Package Group."
            )
        name = self._group(params["ModelPackageGroupName"])["ModelPackageGroupName"]
        self._check_model_data(params)
        version = self._last_versions[name] = self._last_versions.get(name, 0) + 1
        arn = self._region.arn("sagemaker", f"model-package/{name.lower()}/{version}")
        self._packages[arn] = params | {
            "ModelPackageGroupName": name,
            "ModelPackageVersion": version,
            "ModelPackageArn": arn,
            "CreationTime": self._aws.timeline.now,
            "ModelPackageStatus": "Completed",
            "ModelPackageStatusDetails": {"ValidationStatuses": [], "ImageScanStatuses": []},
        }
        if token:
            self._tokens[token] = (params, arn)
        return {"ModelPackageArn": arn}

    def _check_model_data(self, params: dict) -> None:
        objects = self._aws.objects
        for container in params.get("InferenceSpecification", {}).get("Containers", []):
            if (uri := container.get("ModelDataUrl")) is None:
                continue
            if not objects.exists(uri) or objects.region_of(split_uri(uri)[0]) != self._region.name:
                raise invalid(
                    f"Cannot find S3 object: {uri}. Please check that it exists, and that its "
                    f"bucket is in {self._region.name}."
                )

    def api_describe_model_package(self, params: dict) -> dict:
        return self._package(params["ModelPackageName"])

    def api_update_model_package(self, params: dict) -> dict:
        package = self._package(params.pop("ModelPackageArn"))
        params.pop("ClientToken", None)
        self._check_model_data(params)
        metadata = package.get("CustomerMetadataProperties", {})
        metadata = metadata | params.pop("CustomerMetadataProperties", {})
        for key in params.pop("CustomerMetadataPropertiesToRemove", []):
            metadata.pop(key, None)
        if len(metadata) > 50:
            raise invalid("A model package can have at most 50 customer metadata properties.")
        package.update(
            params,
            CustomerMetadataProperties=metadata or None,
            LastModifiedTime=self._aws.timeline.now,
        )
        return {"ModelPackageArn": package["ModelPackageArn"]}

    def api_delete_model_package(self, params: dict) -> dict:
        del self._packages[self._package(params["ModelPackageName"])["ModelPackageArn"]]
        return {}

    def api_list_model_packages(self, params: dict) -> dict:
        group = params.get("ModelPackageGroupName", "").rpartition("/")[2].lower()
        # With no group the default type is Unversioned, which leaves out every version.
        kind = params.get("ModelPackageType", "Versioned" if group else "Unversioned")
        matches = [
            package
            for package in self._packages.values()
            if kind != "Unversioned"
            and group in ("", package["ModelPackageGroupName"].lower())
            and params.get("ModelApprovalStatus") in (None, package.get("ModelApprovalStatus"))
        ]
        packages, token = _listed(matches, params)
        summaries = [{name: it[name] for name in _SUMMARY_FIELDS if name in it} for it in packages]
        return {"ModelPackageSummaryList": summaries, "NextToken": token}


def _listed(items, params: dict):
    field = "ModelPackageGroupName" if params.get("SortBy") == "Name" else "CreationTime"
    return page(
        [
            item
            for item in items
            if params.get("NameContains", "") in item["ModelPackageGroupName"]
            and in_period(item["CreationTime"], params, "CreationTime")
        ],
        lambda it: (it[field], it["ModelPackageGroupName"], it.get("ModelPackageVersion", 0)),
        params.get("MaxResults", 10),
        params.get("NextToken"),
        params.get("SortOrder") == "Descending",
    )
