"""CloudFormation and its deployer."""
