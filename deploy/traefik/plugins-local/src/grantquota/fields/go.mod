module grantquota/fields

go 1.22
