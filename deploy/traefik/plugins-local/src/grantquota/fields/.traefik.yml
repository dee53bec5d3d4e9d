displayName: grantquota fields
type: middleware
import: grantquota/fields
summary: Moves the rate-limit fields that forwardAuth put in a request to its response.
testData: {}
