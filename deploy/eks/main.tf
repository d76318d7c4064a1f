# A reference to adapt: an EKS cluster for Hearth in a VPC that you already have.
terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.31" }
  }
}

variable "name" {
  type    = string
  default = "hearth"
}

variable "subnet_ids" {
  description = "Private subnets with a way out, one in each of at least two zones."
  type        = list(string)
}

variable "host_type" {
  description = "An x86-64 type with KVM and local NVMe disks."
  type        = string
  default     = "m6id.metal"
}

variable "host_count" {
  type    = number
  default = 2
}

output "helm_values" {
  value = {
    objectStore     = "https://s3.${aws_s3_bucket.artifacts.region}.amazonaws.com/${aws_s3_bucket.artifacts.id}"
    volumesHostPath = "/mnt/hearth-volumes"
  }
}

output "database" {
  value = {
    endpoint        = aws_db_instance.this.endpoint
    password_secret = aws_db_instance.this.master_user_secret[0].secret_arn
  }
}
