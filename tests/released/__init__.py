"""What users stored or wrote for a released sealcell must work with this one."""
