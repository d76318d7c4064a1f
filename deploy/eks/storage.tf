data "aws_subnet" "first" {
  id = var.subnet_ids[0]
}

resource "aws_security_group" "storage" {
  name   = "${var.name}-storage"
  vpc_id = data.aws_subnet.first.vpc_id
  dynamic "ingress" {
    for_each = [5432, 2049]
    content {
      protocol        = "tcp"
      from_port       = ingress.value
      to_port         = ingress.value
      security_groups = [local.node_security_group]
    }
  }
}

resource "aws_db_subnet_group" "this" {
  name       = var.name
  subnet_ids = var.subnet_ids
}

resource "aws_db_instance" "this" {
  identifier        = var.name
  engine            = "postgres"
  instance_class    = "db.m6i.large"
  allocated_storage = 100
  storage_type      = "gp3"
  storage_encrypted = true
  multi_az          = true
  db_name           = "hearth"
  username          = "hearth"
  # Not a managed password, which RDS would change after seven days without telling the nodes.
  password_wo             = var.database_password
  password_wo_version     = var.database_password_version
  backup_retention_period = 7
  deletion_protection     = true
  db_subnet_group_name    = aws_db_subnet_group.this.name
  vpc_security_group_ids  = [aws_security_group.storage.id]
}

resource "aws_efs_file_system" "volumes" {
  encrypted       = true
  throughput_mode = "elastic"
}

resource "aws_efs_mount_target" "volumes" {
  for_each        = toset(var.subnet_ids)
  file_system_id  = aws_efs_file_system.volumes.id
  subnet_id       = each.value
  security_groups = [aws_security_group.storage.id]
}

resource "aws_s3_bucket" "artifacts" {
  bucket_prefix = "${var.name}-"
}

resource "aws_s3_bucket_lifecycle_configuration" "artifacts" {
  bucket = aws_s3_bucket.artifacts.id
  rule {
    id     = "interrupted-uploads"
    status = "Enabled"
    filter {}
    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }
  }
}

# Only the host pods get any AWS permission, and only for this bucket.
resource "aws_iam_role_policy" "host" {
  role = aws_iam_role.this["host"].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = ["s3:ListBucket", "s3:GetBucketLocation"], Resource = aws_s3_bucket.artifacts.arn },
      {
        Effect   = "Allow"
        Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
        Resource = "${aws_s3_bucket.artifacts.arn}/*"
      },
    ]
  })
}

resource "aws_eks_pod_identity_association" "host" {
  cluster_name    = aws_eks_cluster.this.name
  namespace       = var.name
  service_account = "${var.name}-host"
  role_arn        = aws_iam_role.this["host"].arn
}
